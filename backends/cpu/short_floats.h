// f16 and bf16 in memory. Their conversions round to the nearest even number. Unlike those of
// _Float16, loops of them become vector code on any x86-64.
#pragma once

#include <bit>
#include <cstdint>

namespace acceld::backend::cpu {

class F16 {
 public:
  explicit F16(float value) {
    const auto all = std::bit_cast<uint32_t>(value);
    const uint32_t size = all & 0x7fffffffU;
    const uint32_t normal = (size - 0x37fff001U + (size >> 13 & 1)) >> 13;
    // The unit in the last place of 0.5 is the least subnormal f16.
    const auto subnormal = std::bit_cast<uint32_t>(std::bit_cast<float>(size) + 0.5F) - 0x3f000000U;
    const uint32_t finite = size < 0x38800000U ? subnormal : normal;
    const uint32_t special = size > 0x7f800000U ? 0x7e00U : 0x7c00U;
    bits_ = (size < 0x477ff000U ? finite : special) | (all >> 16 & 0x8000U);
  }

  explicit operator float() const {
    const uint32_t size = bits_ & 0x7fffU;
    const uint32_t normal = (size << 13) + (size < 0x7c00U ? 0x38000000U : 0x70000000U);
    const auto subnormal =
        std::bit_cast<uint32_t>(static_cast<float>(static_cast<int32_t>(size)) * 0x1p-24F);
    return std::bit_cast<float>((size < 0x400U ? subnormal : normal) | (bits_ & 0x8000U) << 16);
  }

 private:
  uint16_t bits_;
};

class Bf16 {
 public:
  explicit Bf16(float value) {
    const auto all = std::bit_cast<uint32_t>(value);
    const bool is_nan = (all & 0x7fffffffU) > 0x7f800000U;
    bits_ = is_nan ? 0x7fc0U : (all + 0x7fffU + (all >> 16 & 1)) >> 16;
  }

  explicit operator float() const { return std::bit_cast<float>(uint32_t{bits_} << 16); }

 private:
  uint16_t bits_;
};

}  // namespace acceld::backend::cpu

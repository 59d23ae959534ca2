// Number formats, and the bits of their constants. Thread-safe.
#pragma once

#include <bit>
#include <cstdint>
#include <limits>

#include "acceld/v1/device.pb.h"
#include "base/api/names.h"

namespace acceld::compile::tensor {

using Format = v1::NumberFormat;

inline constexpr Format kF64 = v1::NUMBER_FORMAT_F64;
inline constexpr Format kF32 = v1::NUMBER_FORMAT_F32;
inline constexpr Format kF16 = v1::NUMBER_FORMAT_F16;
inline constexpr Format kBf16 = v1::NUMBER_FORMAT_BF16;
inline constexpr Format kI64 = v1::NUMBER_FORMAT_I64;
inline constexpr Format kU64 = v1::NUMBER_FORMAT_U64;
inline constexpr Format kI32 = v1::NUMBER_FORMAT_I32;
inline constexpr Format kU32 = v1::NUMBER_FORMAT_U32;
inline constexpr Format kBool = v1::NUMBER_FORMAT_BOOL;

inline bool IsInteger(Format format) { return format >= v1::NUMBER_FORMAT_I8 && format <= kU64; }
inline bool IsSigned(Format format) {
  return format == v1::NUMBER_FORMAT_I8 || format == v1::NUMBER_FORMAT_I16 || format == kI32 ||
         format == kI64;
}
inline bool IsWide(Format format) { return SizeOf(format) == 8; }
inline int BitsIn(Format format) { return 8 * static_cast<int>(SizeOf(format)); }

// The format of 32 or 64 bits that it is computed in.
inline Format Computed(Format format) {
  if (IsWide(format)) return format;
  if (IsFloat(format)) return kF32;
  return IsSigned(format) ? kI32 : kU32;
}

// A constant has the bits of its computed format, and a negative integer all 64.
inline uint64_t FloatBits(Format format, double value) {
  return format == kF64 ? std::bit_cast<uint64_t>(value)
                        : std::bit_cast<uint32_t>(static_cast<float>(value));
}

inline uint64_t GreatestBits(Format format) {
  if (IsFloat(format)) return FloatBits(format, std::numeric_limits<double>::infinity());
  return format == kBool ? 1 : UINT64_MAX >> (64 - BitsIn(format) + (IsSigned(format) ? 1 : 0));
}

inline uint64_t LeastBits(Format format) {
  if (IsFloat(format)) return FloatBits(format, -std::numeric_limits<double>::infinity());
  return IsSigned(format) ? ~GreatestBits(format) : 0;
}

}  // namespace acceld::compile::tensor

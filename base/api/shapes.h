// The shapes of strided copies, tensor maps and matrix products, as plain numbers that pass from
// the daemon to a backend unchanged. command.proto says what they mean; here no default is left.
// Flags are as wide as it takes to leave no padding.
#pragma once

#include <array>
#include <cstdint>

#include "acceld/v1/device.pb.h"

namespace acceld {

struct BoxShape {
  struct Strides {
    uint64_t OffsetOf(uint64_t slice_index, uint64_t row_index) const {
      return slice_index * slice + row_index * row;
    }

    uint64_t row = 0;
    uint64_t slice = 0;
  };

  // Calls `visit` with where each row begins in the source, and in the target.
  template <typename Visitor>
  void ForEachRow(Visitor visit) const {
    for (uint32_t slice = 0; slice < slices; ++slice) {
      for (uint32_t row = 0; row < rows; ++row) {
        visit(source.OffsetOf(slice, row), target.OffsetOf(slice, row));
      }
    }
  }

  uint64_t row_bytes = 0;
  uint32_t rows = 0;
  uint32_t slices = 0;
  Strides source;
  Strides target;
};

// Axes are innermost first.
struct TensorShape {
  static constexpr int kMaxAxes = 5;
  // Of the encoded map.
  static constexpr uint32_t kBytes = 128;

  std::array<uint64_t, kMaxAxes> lengths{};
  // In bytes. The first is the size of an element.
  std::array<uint64_t, kMaxAxes> strides{};
  std::array<uint32_t, kMaxAxes> box{};
  std::array<uint32_t, kMaxAxes> steps{};
  uint32_t axes = 0;
  v1::NumberFormat format{};
  uint32_t swizzle_bytes = 0;
  uint16_t l2_promotion_bytes = 0;
  uint16_t fill_with_nan = 0;
};

struct GemmShape {
  struct Layout {
    uint64_t row_stride = 0;
    uint64_t batch_stride = 0;
    uint64_t transposed = 0;
  };

  Layout a;
  Layout b;
  Layout c;
  uint32_t m = 0;
  uint32_t n = 0;
  uint32_t k = 0;
  uint32_t batch = 0;
  v1::NumberFormat input{};
  v1::NumberFormat output{};
  float alpha = 1;
  float beta = 0;
  uint64_t tf32 = 0;
};

}  // namespace acceld

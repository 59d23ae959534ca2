// A launch's grid or block as plain numbers.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <string>

#include "absl/strings/str_cat.h"
#include "acceld/v1/device.pb.h"

namespace acceld {

using Extent = std::array<uint32_t, 3>;

inline Extent ToExtent(const v1::Dim3& dim) {
  return {dim.x(), dim.has_y() ? dim.y() : 1, dim.has_z() ? dim.z() : 1};
}

inline v1::Dim3 ToDim3(const Extent& extent) {
  v1::Dim3 dim;
  dim.set_x(extent[0]);
  dim.set_y(extent[1]);
  dim.set_z(extent[2]);
  return dim;
}

// Lengths that do not fit become the greatest that does.
inline Extent Narrow(const std::array<size_t, 3>& lengths) {
  const auto narrow = [](size_t length) -> uint32_t {
    return std::min<size_t>(length, UINT32_MAX);
  };
  return {narrow(lengths[0]), narrow(lengths[1]), narrow(lengths[2])};
}

inline std::string FormatExtent(const Extent& extent) {
  return absl::StrCat(extent[0], "x", extent[1], "x", extent[2]);
}

// The product of the three, or UINT64_MAX if that overflows.
inline uint64_t Volume(const Extent& extent) {
  uint64_t volume = uint64_t{extent[0]} * extent[1];
  return __builtin_mul_overflow(volume, extent[2], &volume) ? UINT64_MAX : volume;
}

}  // namespace acceld

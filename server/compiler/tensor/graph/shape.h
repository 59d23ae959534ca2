// Shapes and strides, in elements. Thread-safe.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <numeric>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_join.h"

namespace acceld::compile::tensor {

using Shape = std::vector<int64_t>;
using Axes = std::vector<int>;

inline int64_t Elements(std::span<const int64_t> shape) {
  return std::reduce(shape.begin(), shape.end(), int64_t{1}, std::multiplies());
}

// Row-major. Here and everywhere, an axis of length 1 has a stride of 0.
inline Shape DenseStrides(const Shape& shape) {
  Shape strides(shape.size());
  int64_t stride = 1;
  for (size_t axis = shape.size(); axis-- > 0; stride *= shape[axis])
    strides[axis] = shape[axis] == 1 ? 0 : stride;
  return strides;
}

inline Shape Pick(const Shape& values, const Axes& axes) {
  Shape picked;
  for (const int axis : axes) picked.push_back(values[axis]);
  return picked;
}

inline Shape Without(const Shape& values, const Axes& axes) {
  Shape rest;
  for (int axis = 0; axis < std::ssize(values); ++axis) {
    if (std::ranges::count(axes, axis) == 0) rest.push_back(values[axis]);
  }
  return rest;
}

// What two shapes broadcast to, if they do.
inline Shape Joined(Shape a, Shape b) {
  if (a.size() < b.size()) std::swap(a, b);
  b.insert(b.begin(), a.size() - b.size(), 1);
  for (size_t axis = 0; axis < a.size(); ++axis) {
    if (a[axis] == 1) a[axis] = b[axis];
  }
  return a;
}

inline bool Broadcasts(const Shape& from, const Shape& to) {
  return from.size() <= to.size() &&
         std::equal(from.rbegin(), from.rend(), to.rbegin(),
                    [](int64_t length, int64_t wanted) { return length == 1 || length == wanted; });
}

// With `indices` in place of that axis.
inline Shape Gathered(Shape table, const Shape& indices, int axis) {
  table.insert(table.erase(table.begin() + axis), indices.begin(), indices.end());
  return table;
}

inline std::string FormatShape(const Shape& shape) {
  return "(" + absl::StrJoin(shape, ", ") + ")";
}

}  // namespace acceld::compile::tensor

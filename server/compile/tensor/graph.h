// A tensor program that has been checked, in fewer and stricter operations. Thread-safe.
//
// There is no MEAN or ARGMAX. Nothing but BROADCAST broadcasts, and that keeps the number of axes.
// A reduction drops its axes, which are sorted, and a SUM of floats is of F32.
#pragma once

#include <vector>

#include "absl/status/statusor.h"
#include "acceld/v1/program.pb.h"
#include "server/compile/tensor/shape.h"

namespace acceld::compile::tensor {

using Format = v1::NumberFormat;
using Operation = v1::TensorOperation;

inline constexpr Format kF32 = v1::NUMBER_FORMAT_F32;
inline constexpr Format kF16 = v1::NUMBER_FORMAT_F16;
inline constexpr Format kBf16 = v1::NUMBER_FORMAT_BF16;
inline constexpr Format kI32 = v1::NUMBER_FORMAT_I32;
inline constexpr Format kU32 = v1::NUMBER_FORMAT_U32;
inline constexpr Format kBool = v1::NUMBER_FORMAT_BOOL;

struct Node {
  Operation operation{};
  Format format{};
  Shape shape;
  std::vector<int> operands;
  Axes axes;
  // Of a SLICE; and of an INPUT that is not dense, whose one start is its offset.
  Shape starts;
  Shape steps;
  // A CONSTANT's value. That of any float is an F32.
  uint32_t bits = 0;
};

struct Graph {
  // The shape of the buffer that an input views.
  Shape StoredShape(int input) const;
  // How many outputs, and nodes that an output needs, use each node.
  std::vector<int> Uses() const;
  // The layout of its kernel, without a workspace.
  v1::Kernel Layout() const;

  std::vector<Node> nodes;
  std::vector<int> inputs;
  std::vector<int> outputs;
};

absl::StatusOr<Graph> Check(const v1::TensorProgram& program);

}  // namespace acceld::compile::tensor

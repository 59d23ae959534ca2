// A tensor program that has been checked, in fewer and stricter operations. Thread-safe.
//
// It has none of those that functions.h and sequences.h compose, and no MEAN. Nothing but BROADCAST
// broadcasts, and that keeps the number of axes. A reduction drops its axes, which are sorted, and
// a SUM or PROD of floats is of F32 or F64. The REMAINDER of floats has the dividend's sign, GATHER
// takes an I32 or U32, and RANDOM gives U64. A SCATTER has one index, an I32 that is not negative
// if it is inside, and broadcast to the shape of what is written.
#pragma once

#include <cstdint>
#include <vector>

#include "acceld/v1/program.pb.h"
#include "acceld/v1/tensor.pb.h"
#include "server/compiler/tensor/graph/formats.h"
#include "server/compiler/tensor/graph/shape.h"

namespace acceld::compile::tensor {

using Operation = v1::TensorOperation;

struct Node {
  Operation operation{};
  Format format{};
  Shape shape;
  std::vector<int> operands;
  Axes axes;
  // Of a SLICE or PAD; and of an INPUT that is not dense, whose one start is its offset.
  Shape starts;
  Shape steps;
  // A CONSTANT's value, as formats.h has it.
  uint64_t bits = 0;
  // Whether it is computed once, and never fused into its users.
  bool stored = false;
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
  // Those that update an input come last.
  std::vector<int> outputs;
  // For each of those, the input's place among `inputs`.
  std::vector<int> updated;
  // Whether it may have an ARGSORT, which is ascending, of a U32 or U64, and gives I32. It then has
  // no SCATTER.
  bool has_sorts = false;
};

inline bool Compares(Operation operation) {
  return operation >= v1::TENSOR_OPERATION_EQUAL && operation <= v1::TENSOR_OPERATION_LESS_EQUAL;
}

// What a reduction starts from, and the operation that takes in a further value.
uint64_t IdentityBits(Operation reduction, Format format);
Operation CombinerOf(Operation reduction);

}  // namespace acceld::compile::tensor

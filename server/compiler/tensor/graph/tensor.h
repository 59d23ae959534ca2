// Adds nodes to a graph as formulas are written. It checks nothing, but operands broadcast. A graph
// belongs to one thread while it grows.
#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "acceld/v1/tensor.pb.h"
#include "base/api/names.h"
#include "server/compiler/tensor/graph/formats.h"
#include "server/compiler/tensor/graph/graph.h"
#include "server/compiler/tensor/graph/shape.h"

namespace acceld::compile::tensor {

// Names a node of a graph that outlives it.
class Tensor {
 public:
  Tensor(Graph& graph, int index) : graph_(&graph), index_(index) {}
  static Tensor Append(Graph& graph, Node node);

  Graph& graph() const { return *graph_; }
  int index() const { return index_; }
  Format format() const { return graph_->nodes[index_].format; }
  // A copy, since nodes move as the graph grows.
  Shape shape() const { return graph_->nodes[index_].shape; }
  int64_t length(int axis) const { return graph_->nodes[index_].shape[axis]; }

  // Constants of its format and shape. A fraction needs an F32 or F64.
  Tensor WithBits(uint64_t bits) const;
  Tensor Like(double value) const { return WithBits(FloatBits(format(), value)); }
  Tensor Like(std::integral auto value) const {
    return IsFloat(format()) ? Like(static_cast<double>(value)) : WithBits(value);
  }
  static Tensor Like(Tensor other) { return other; }
  // The I32s that count the elements of `shape`.
  Tensor Iota(const Shape& shape) const;

  Tensor Cast(Format to) const;
  Tensor Bitcast(Format to) const;
  Tensor Reshape(const Shape& to) const;
  Tensor Broadcast(const Shape& to) const;
  // A vector as that axis of `rank`, whose others have a length of 1.
  Tensor Along(int axis, size_t rank) const;
  Tensor Slice(int axis, int64_t start, int64_t step, int64_t count) const;
  // `indices` is of any integer.
  Tensor Gather(Tensor indices, int axis) const;
  // The I32 that is nearest to an integer.
  Tensor AsIndex() const;
  Tensor Reduce(Operation operation, const Axes& axes) const;
  // See Node::stored.
  Tensor Stored() const;

 private:
  Graph* graph_;
  int index_;
};

// An elementwise operation.
Tensor Apply(Operation operation, const std::vector<Tensor>& operands);

// The second operand of these is a Tensor or a number.
Tensor Apply(Operation operation, Tensor a, auto b) { return Apply(operation, {a, a.Like(b)}); }
Tensor operator+(Tensor a, auto b) { return Apply(v1::TENSOR_OPERATION_ADD, a, b); }
Tensor operator-(Tensor a, auto b) { return Apply(v1::TENSOR_OPERATION_SUBTRACT, a, b); }
Tensor operator*(Tensor a, auto b) { return Apply(v1::TENSOR_OPERATION_MULTIPLY, a, b); }
Tensor operator/(Tensor a, auto b) { return Apply(v1::TENSOR_OPERATION_DIVIDE, a, b); }
Tensor operator&(Tensor a, auto b) { return Apply(v1::TENSOR_OPERATION_AND, a, b); }
Tensor operator|(Tensor a, auto b) { return Apply(v1::TENSOR_OPERATION_OR, a, b); }
Tensor operator^(Tensor a, auto b) { return Apply(v1::TENSOR_OPERATION_XOR, a, b); }
Tensor operator<<(Tensor a, auto b) { return Apply(v1::TENSOR_OPERATION_SHIFT_LEFT, a, b); }
Tensor operator>>(Tensor a, auto b) { return Apply(v1::TENSOR_OPERATION_SHIFT_RIGHT, a, b); }
Tensor Equal(Tensor a, auto b) { return Apply(v1::TENSOR_OPERATION_EQUAL, a, b); }
Tensor Less(Tensor a, auto b) { return Apply(v1::TENSOR_OPERATION_LESS, a, b); }
Tensor Greater(Tensor a, auto b) { return Less(a.Like(b), a); }
Tensor Maximum(Tensor a, auto b) { return Apply(v1::TENSOR_OPERATION_MAXIMUM, a, b); }
Tensor Minimum(Tensor a, auto b) { return Apply(v1::TENSOR_OPERATION_MINIMUM, a, b); }

inline Tensor operator~(Tensor a) { return Apply(v1::TENSOR_OPERATION_NOT, {a}); }
inline Tensor IsNan(Tensor a) { return Apply(v1::TENSOR_OPERATION_NOT_EQUAL, {a, a}); }
inline Tensor Select(Tensor which, Tensor yes, Tensor no) {
  return Apply(v1::TENSOR_OPERATION_SELECT, {which, yes, no});
}

}  // namespace acceld::compile::tensor

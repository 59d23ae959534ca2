#include "server/compiler/tensor/graph/tensor.h"

#include <utility>

namespace acceld::compile::tensor {
namespace {

// An inexact result is odd, so that rounding it again is as right as rounding `x` once.
Tensor OddF32(Tensor x) {
  const Tensor near = x.Cast(kF32);
  const Tensor bits = near.Bitcast(kU32);
  const Tensor size = Apply(v1::TENSOR_OPERATION_ABS, {x});
  const Tensor back = Apply(v1::TENSOR_OPERATION_ABS, {near}).Cast(kF64);
  const Tensor above = Greater(back, size);
  return ((bits - above.Cast(kU32)) | (above | Less(back, size)).Cast(kU32)).Bitcast(kF32);
}

}  // namespace

Tensor Tensor::Append(Graph& graph, Node node) {
  graph.nodes.push_back(std::move(node));
  return {graph, static_cast<int>(graph.nodes.size()) - 1};
}

Tensor Tensor::WithBits(uint64_t bits) const {
  return Append(*graph_, {.operation = v1::TENSOR_OPERATION_CONSTANT,
                          .format = format(),
                          .shape = shape(),
                          .bits = bits});
}

Tensor Tensor::Iota(const Shape& shape) const {
  return Append(*graph_, {v1::TENSOR_OPERATION_IOTA, kI32, shape});
}

Tensor Tensor::Cast(Format to) const {
  if (format() == to) return *this;
  Tensor from = *this;
  if (IsFloat(format()) && IsInteger(to) && SizeOf(to) < 4) {
    from = Append(*graph_, {v1::TENSOR_OPERATION_CAST, kI32, shape(), {index_}});
    from = Minimum(Maximum(from, LeastBits(to)), GreatestBits(to));
  } else if (format() == kF64 && to == kF16) {
    from = OddF32(from);
  }
  return Append(*graph_, {v1::TENSOR_OPERATION_CAST, to, shape(), {from.index_}});
}

Tensor Tensor::Bitcast(Format to) const {
  if (format() == to) return *this;
  return Append(*graph_, {v1::TENSOR_OPERATION_BITCAST, to, shape(), {index_}});
}

Tensor Tensor::Reshape(const Shape& to) const {
  if (shape() == to) return *this;
  return Append(*graph_, {v1::TENSOR_OPERATION_RESHAPE, format(), to, {index_}});
}

Tensor Tensor::Broadcast(const Shape& to) const {
  Shape padded = shape();
  padded.insert(padded.begin(), to.size() - padded.size(), 1);
  const Tensor ranked = Reshape(padded);
  if (padded == to) return ranked;
  return Append(*graph_, {v1::TENSOR_OPERATION_BROADCAST, format(), to, {ranked.index_}});
}

Tensor Tensor::Along(int axis, size_t rank) const {
  Shape to(rank, 1);
  to[axis] = length(0);
  return Reshape(to);
}

Tensor Tensor::Slice(int axis, int64_t start, int64_t step, int64_t count) const {
  Node slice{v1::TENSOR_OPERATION_SLICE, format(), shape(), {index_}};
  slice.starts.resize(slice.shape.size(), 0);
  slice.steps.resize(slice.shape.size(), 1);
  slice.shape[axis] = count;
  slice.starts[axis] = start;
  slice.steps[axis] = step;
  return Append(*graph_, std::move(slice));
}

Tensor Tensor::Gather(Tensor indices, int axis) const {
  if (indices.format() != kU32) indices = indices.AsIndex();
  return Append(*graph_, {v1::TENSOR_OPERATION_GATHER,
                          format(),
                          Gathered(shape(), indices.shape(), axis),
                          {index_, indices.index_},
                          {axis}});
}

Tensor Tensor::AsIndex() const {
  Tensor near = *this;
  if (format() == kI64) near = Maximum(near, INT32_MIN);
  if (GreatestBits(format()) > INT32_MAX) near = Minimum(near, INT32_MAX);
  return near.Cast(kI32);
}

Tensor Tensor::Reduce(Operation operation, const Axes& axes) const {
  return Append(*graph_, {operation, format(), Without(shape(), axes), {index_}, axes});
}

Tensor Tensor::Stored() const {
  graph_->nodes[index_].stored = true;
  return *this;
}

Tensor Apply(Operation operation, const std::vector<Tensor>& operands) {
  Node node{operation, Compares(operation) ? kBool : operands.back().format()};
  for (const Tensor& operand : operands) node.shape = Joined(node.shape, operand.shape());
  for (const Tensor& operand : operands)
    node.operands.push_back(operand.Broadcast(node.shape).index());
  return Tensor::Append(operands[0].graph(), std::move(node));
}

}  // namespace acceld::compile::tensor

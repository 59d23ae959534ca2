#include "server/compiler/tensor/graph/sequences.h"

#include <bit>
#include <cstddef>
#include <cstdint>
#include <utility>
#include <vector>

#include "acceld/v1/tensor.pb.h"
#include "base/api/names.h"
#include "server/compiler/tensor/graph/formats.h"
#include "server/compiler/tensor/graph/functions.h"

namespace acceld::compile::tensor {
namespace {

// Orders each pair of places that differ by `mask`. The first of `parts` decides, and for equals
// the last. No two places are equal in both.
void CompareAndSwap(std::vector<Tensor>& parts, int axis, int64_t mask) {
  const int64_t length = parts[0].length(axis);
  const Tensor place = parts[0].Iota({length});
  Tensor partner = place ^ mask;
  partner = Select(Less(partner, length), partner, place);
  std::vector<Tensor> others = parts;
  for (Tensor& other : others) other = other.Gather(partner, axis);
  Tensor is_less = Less(others[0], parts[0]);
  if (parts.size() > 1)
    is_less = is_less | (Equal(others[0], parts[0]) & Less(others[1], parts[1]));
  const Tensor swaps = Equal(is_less, Less(place, partner).Along(axis, parts[0].shape().size()));
  for (size_t i = 0; i < parts.size(); ++i) parts[i] = Select(swaps, others[i], parts[i]).Stored();
}

}  // namespace

Tensor ArgExtreme(Operation reduction, Tensor x, const Axes& axes) {
  Shape kept = x.shape();
  Shape counted(kept.size(), 1);
  for (const int axis : axes) std::swap(kept[axis], counted[axis]);
  Tensor found = Equal(x, x.Reduce(reduction, axes).Reshape(kept));
  if (IsFloat(x.format())) found = found | IsNan(x);
  const Tensor index = x.Iota(counted).Broadcast(x.shape());
  return Select(found, index, index.Like(INT32_MAX)).Reduce(v1::TENSOR_OPERATION_MIN, axes);
}

// The scan of neighbouring pairs has the results at odd places, and an even one is a step further.
Tensor Scan(Operation operation, Tensor x, int axis) {
  const int64_t length = x.length(axis);
  if (length <= 1) return x;
  x = x.Stored();
  const Tensor pairs =
      Apply(operation, x.Slice(axis, 0, 2, length / 2), x.Slice(axis, 1, 2, length / 2));
  const Tensor place = x.Iota({length});
  const Tensor before = Scan(operation, pairs, axis).Gather((place - 1) >> 1, axis);
  const Tensor along = place.Along(axis, x.shape().size());
  return Select(Equal(along, 0), x,
                Select(Equal(along & 1, 1), before, Apply(operation, before, x)));
}

Tensor Argsort(Tensor x, int axis, bool descending) {
  const int64_t length = x.length(axis);
  const Tensor places = x.Iota({length}).Along(axis, x.shape().size()).Broadcast(x.shape());
  if (length <= 1 || Elements(x.shape()) == 0) return places;
  const Tensor keys = descending ? ~OrderKey(x) : OrderKey(x);
  if (x.graph().has_sorts) {
    return Tensor::Append(x.graph(),
                          {v1::TENSOR_OPERATION_ARGSORT, kI32, x.shape(), {keys.index()}, {axis}});
  }
  std::vector<Tensor> parts = {keys, places};
  if (keys.format() == kU32) parts = {(keys.Cast(kU64) << 32) | places.Cast(kU64)};
  // Every pair is put in ascending order, so that any length will do.
  for (int64_t run = 1; run < length; run *= 2) {
    CompareAndSwap(parts, axis, 2 * run - 1);
    for (int64_t gap = run / 2; gap > 0; gap /= 2) CompareAndSwap(parts, axis, gap);
  }
  return parts.back().Cast(kI32);
}

Tensor Sort(Tensor x, int axis, bool descending) {
  const Shape shape = x.shape();
  if (Elements(shape) == 0) return x;
  const Tensor moves =
      Argsort(x, axis, descending) - x.Iota({shape[axis]}).Along(axis, shape.size());
  return x.Reshape({Elements(shape)}).Gather(x.Iota(shape) + moves * DenseStrides(shape)[axis], 0);
}

Tensor SearchSorted(Tensor sorted, Tensor values, bool right) {
  const auto length = static_cast<uint64_t>(sorted.length(0));
  const Tensor keys = OrderKey(values);
  Tensor count = values.Iota(values.shape()).Like(0);
  for (uint64_t step = std::bit_floor(length); step > 0; step /= 2) {
    const Tensor further = count + step;
    const Tensor last = OrderKey(sorted.Gather(further - 1, 0));
    const Tensor is_before = right ? ~Less(keys, last) : Less(last, keys);
    count = Select(is_before & ~Greater(further, length), further, count).Stored();
  }
  return count;
}

Tensor Scatter(Tensor table, Tensor indices, Tensor updates, int axis) {
  Shape listed = table.shape();
  if (Elements(listed) == 0 || Elements(indices.shape()) == 0) return table;
  listed[axis] = Elements(indices.shape());
  indices = indices.AsIndex().Reshape({listed[axis]});
  indices = Select(Less(indices, 0), indices + table.length(axis), indices);
  if (listed[axis] == 1 && !table.graph().has_sorts) {
    const Tensor index = indices.Along(axis, listed.size()).Broadcast(listed);
    const std::vector operands = {table.index(), index.index(), updates.Reshape(listed).index()};
    return Tensor::Append(
        table.graph(),
        {v1::TENSOR_OPERATION_SCATTER, table.format(), table.shape(), operands, {axis}});
  }
  const Tensor order = Argsort(indices, 0, /*descending=*/false).Stored();
  const Tensor sorted = indices.Gather(order, 0);
  const Tensor place = table.Iota({table.length(axis)});
  const Tensor last = SearchSorted(sorted, place, /*right=*/true) - 1;
  const Tensor is_written = Equal(sorted.Gather(last, 0), place).Along(axis, listed.size());
  return Select(is_written, updates.Reshape(listed).Gather(order.Gather(last, 0), axis), table);
}

}  // namespace acceld::compile::tensor

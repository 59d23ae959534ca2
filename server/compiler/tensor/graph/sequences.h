// Operations on whole sequences, composed of gathers and elementwise operations. Their rounds
// differ only in constants, so they share a few kernels, and no thread waits for another. Indices
// are I32.
#pragma once

#include "server/compiler/tensor/graph/graph.h"
#include "server/compiler/tensor/graph/shape.h"
#include "server/compiler/tensor/graph/tensor.h"

namespace acceld::compile::tensor {

// The first index at which `x` is NaN or its `reduction`, a MAX or MIN over `axes`.
Tensor ArgExtreme(Operation reduction, Tensor x, const Axes& axes);

// The running results of an associative operation, with linear work.
Tensor Scan(Operation operation, Tensor x, int axis);

// A bitonic network, with about (log n)^2 / 2 rounds.
Tensor Argsort(Tensor x, int axis, bool descending);
Tensor Sort(Tensor x, int axis, bool descending);

// A binary search, with log n rounds.
Tensor SearchSorted(Tensor sorted, Tensor values, bool right);

// It sorts the indices, and each place of `table` searches them. `updates` has the gathered shape.
Tensor Scatter(Tensor table, Tensor indices, Tensor updates, int axis);

}  // namespace acceld::compile::tensor

// Elementwise functions that are composed of others, so that no backend needs them. Each is within
// a few units in the last place.
#pragma once

#include <vector>

#include "server/compiler/tensor/graph/formats.h"
#include "server/compiler/tensor/graph/graph.h"
#include "server/compiler/tensor/graph/tensor.h"

namespace acceld::compile::tensor {

// Any elementwise operation, with the meaning that it has in a client's message.
Tensor Elementwise(Operation operation, const std::vector<Tensor>& operands);

// The fraction in [0, 1) that the highest bits of a U64 make.
Tensor UnitFraction(Tensor bits, Format format);

// A U32 or U64 in the order of `x`, the same for both zeros and greatest for NaN.
Tensor OrderKey(Tensor x);

}  // namespace acceld::compile::tensor

// Matrix products of views, and how the vendor's library sees them. Thread-safe.
#pragma once

#include "base/api/shapes.h"
#include "server/compiler/tensor/plan/expression.h"
#include "server/compiler/tensor/plan/plan.h"

namespace acceld::compile::tensor {

// With as few batch axes as it can have, and no target yet.
Product Describe(const Expression& a, const Expression& b);

// Whether the library can read this view as it is.
bool SuitsGemm(const Expression& view);
// For a product of two such.
GemmShape GemmOf(const Product& product);

}  // namespace acceld::compile::tensor

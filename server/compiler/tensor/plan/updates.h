// Makes a plan's updates write in place, where no step can tell. Thread-safe.
#pragma once

#include <cstddef>

#include "server/compiler/tensor/plan/plan.h"

namespace acceld::compile::tensor {

// The plan ends with `count` steps that each copy a different temporary to an updated input. Steps
// then write that input instead of the temporary, and do not copy what stays as it was.
void UpdateInPlace(Plan& plan, size_t count);

}  // namespace acceld::compile::tensor

// Lays out what passes between a plan's steps. Thread-safe.
#pragma once

#include <cstdint>

#include "server/compiler/tensor/plan/plan.h"

namespace acceld::compile::tensor {

// First fit, each for as long as steps use it. It also sets the workspace's size.
void PlaceTemporaries(Plan& plan, uint64_t alignment);

}  // namespace acceld::compile::tensor

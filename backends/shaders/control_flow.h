// Questions about the structured control flow of a SPIR-V module that the validator has passed.
#pragma once

#include "absl/status/statusor.h"
#include "backends/shaders/module.h"

namespace acceld::backend::shaders {

// Whether a branch within a switch goes straight to the end of a loop around it.
absl::StatusOr<bool> LeavesLoopFromSwitch(Words words);

}  // namespace acceld::backend::shaders

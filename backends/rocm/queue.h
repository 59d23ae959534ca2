// A HIP stream, with a timeline made of events.
#pragma once

#include <memory>

#include "absl/status/statusor.h"
#include "backends/backend.h"
#include "backends/rocm/api.h"

namespace acceld::backend::rocm {

absl::StatusOr<std::unique_ptr<Queue>> CreateHipQueue(const Context& context);

}  // namespace acceld::backend::rocm

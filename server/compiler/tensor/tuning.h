// Finds the quickest of a kernel's launch shapes by trying them. For the worker's main thread.
#pragma once

#include <span>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "server/compiler/composite.h"
#include "server/compiler/tensor/emit/launch_shapes.h"

namespace acceld::compile::tensor {

// It begins no further candidate after a tenth of a second.
absl::StatusOr<LaunchShape> Tune(
    Trials& trials, std::span<const LaunchShape> candidates,
    absl::FunctionRef<absl::Status(const LaunchShape&, CommandSink&)> launch);

}  // namespace acceld::compile::tensor

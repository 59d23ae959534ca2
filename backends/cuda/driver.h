// NVIDIA GPUs through the CUDA driver API. docs/backends.md has its conventions and options.
#pragma once

#include <memory>

#include "backends/backend.h"
#include "backends/options.h"

namespace acceld::backend::cuda {

std::unique_ptr<Driver> CreateDriver(Options& options);

}  // namespace acceld::backend::cuda

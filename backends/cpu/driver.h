// C kernels on the host's processors. docs/backends.md has its conventions and options.
#pragma once

#include <memory>

#include "backends/backend.h"
#include "backends/options.h"

namespace acceld::backend::cpu {

std::unique_ptr<Driver> CreateDriver(Options& options);

}  // namespace acceld::backend::cpu

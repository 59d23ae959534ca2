// OpenCL 1.2 and later, through the system's loader.
#pragma once

#include <memory>

#include "backends/backend.h"
#include "backends/options.h"

namespace acceld::backend::opencl {

std::unique_ptr<Driver> CreateDriver(Options& options);

}  // namespace acceld::backend::opencl

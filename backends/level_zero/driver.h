// Intel's GPUs and NPUs, through Level Zero's loader.
#pragma once

#include <memory>

#include "backends/backend.h"
#include "backends/options.h"

namespace acceld::backend::level_zero {

std::unique_ptr<Driver> CreateDriver(Options& options);

}  // namespace acceld::backend::level_zero

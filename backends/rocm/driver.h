// AMD's GPUs, through the HIP runtime and hiprtc.
#pragma once

#include <memory>

#include "backends/backend.h"
#include "backends/options.h"

namespace acceld::backend::rocm {

std::unique_ptr<Driver> CreateDriver(Options& options);

}  // namespace acceld::backend::rocm

// A Mac's GPU, through acceld-metal.
#pragma once

#include <memory>

#include "backends/backend.h"
#include "backends/options.h"

namespace acceld::backend::metal {

std::unique_ptr<Driver> CreateDriver(Options& options);

}  // namespace acceld::backend::metal

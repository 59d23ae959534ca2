// Compute shaders on any Vulkan 1.2 device. docs/backends.md has its conventions and options.
#pragma once

#include <memory>

#include "backends/backend.h"
#include "backends/options.h"

namespace acceld::backend::vulkan {

std::unique_ptr<Driver> CreateDriver(Options& options);

}  // namespace acceld::backend::vulkan

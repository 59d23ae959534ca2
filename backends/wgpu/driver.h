// WebGPU, through wgpu-native, on top of Vulkan or OpenGL.
#pragma once

#include <memory>

#include "backends/backend.h"
#include "backends/options.h"

namespace acceld::backend::wgpu {

std::unique_ptr<Driver> CreateDriver(Options& options);

}  // namespace acceld::backend::wgpu

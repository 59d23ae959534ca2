// OpenGL 4.3 compute shaders, through EGL and without a display.
#pragma once

#include <memory>

#include "backends/backend.h"
#include "backends/options.h"

namespace acceld::backend::opengl {

std::unique_ptr<Driver> CreateDriver(Options& options);

}  // namespace acceld::backend::opengl

// A browser's GPU, through the page that the daemon serves.
#pragma once

#include <memory>

#include "backends/backend.h"
#include "backends/options.h"

namespace acceld::backend::webgpu {

std::unique_ptr<Driver> CreateDriver(Options& options);
// The same device, with the browser's video codecs too.
std::unique_ptr<Driver> CreateVideoDriver(Options& options);

}  // namespace acceld::backend::webgpu

// One of a plugin's devices.
#pragma once

#include <memory>

#include "backends/backend.h"
#include "backends/pjrt/plugin.h"

namespace acceld::backend::pjrt {

std::unique_ptr<Device> OpenDevice(const Plugin& plugin, PJRT_Device* device);

}  // namespace acceld::backend::pjrt

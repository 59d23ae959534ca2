// The PCI addresses of the devices of AMD's OpenCL driver, which lacks the standard query for them.
// Thread-safe.
#pragma once

#include <cstddef>
#include <span>
#include <string>

#include "backends/opencl/api.h"

namespace acceld::backend::opencl {

// Of `all[index]`. Empty if it is another driver's, or its domain cannot be told.
std::string AmdPciAddress(std::span<const Context> all, size_t index);

}  // namespace acceld::backend::opencl

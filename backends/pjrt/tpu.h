// What libtpu needs to be told in a worker. Thread-safe.
#pragma once

#include "backends/variables.h"

namespace acceld::backend::pjrt {

// Whether the PCI bus has a TPU of a known generation.
bool HasTpu();

Variables TpuVariables();

}  // namespace acceld::backend::pjrt

// Finds the software drivers that end a long loop early and in silence, as older versions of Mesa
// do. For a worker that probes.
#pragma once

#include <cstdint>
#include <string>

#include "acceld/v1/device.pb.h"
#include "backends/backend.h"

namespace acceld::worker {

// Why that device must not be served, or nothing. One that cannot be opened has no fault of this
// kind: whoever opens it is told the cause.
std::string FindLoopFault(backend::Driver& driver, uint32_t index, const v1::Device& info);

}  // namespace acceld::worker

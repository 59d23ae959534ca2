// An in-order OpenCL queue, with a timeline made of markers.
#pragma once

#include "backends/backend.h"
#include "backends/opencl/api.h"

namespace acceld::backend::opencl {

absl::StatusOr<std::unique_ptr<Queue>> CreateClQueue(const Context& context, Device& device);

}  // namespace acceld::backend::opencl

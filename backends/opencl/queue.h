// An in-order OpenCL queue, with a timeline made of markers.
#pragma once

#include <memory>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "backends/backend.h"
#include "backends/images.h"
#include "backends/opencl/api.h"
#include "backends/opencl/downloads.h"

namespace acceld::backend::opencl {

absl::StatusOr<std::unique_ptr<Queue>> CreateClQueue(const Context& context, Device& device,
                                                     Downloads& downloads);

absl::Status EnqueueOnClQueue(Queue& queue, const ImageTransfer& transfer);

}  // namespace acceld::backend::opencl

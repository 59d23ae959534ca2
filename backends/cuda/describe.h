// What the CUDA driver tells of a device before it has a context. Thread-safe.
#pragma once

#include <string>

#include "absl/status/statusor.h"
#include "acceld/v1/device.pb.h"
#include "backends/cuda/api.h"

namespace acceld::backend::cuda {

// Such as "sm_90".
std::string Architecture(const Api& api, CUdevice device);

// As in a v1::Device. That of a MIG instance is not its GPU's.
absl::StatusOr<std::string> UuidOf(const Api& api, CUdevice device);

// Without the format of CUDA C++, which depends on the compilers.
absl::StatusOr<v1::Device> Describe(const Api& api, CUdevice handle);

}  // namespace acceld::backend::cuda

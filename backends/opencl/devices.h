// Lists, describes and opens the devices of all OpenCL platforms. Thread-safe.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "acceld/v1/device.pb.h"
#include "backends/opencl/api.h"

namespace acceld::backend::opencl {

// None is open yet. GPUs come first, and there is at least one device.
absl::StatusOr<std::vector<Context>> ListDevices();
absl::StatusOr<Context> OpenContext(const Context& listed);

std::vector<v1::Device> Describe(std::span<const Context> all);
std::string PlatformInfo(const Context& context, cl_platform_info name);

}  // namespace acceld::backend::opencl

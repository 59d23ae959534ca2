// Finds the CUDA devices of a host, and opens one of them. Call these before the process has
// other threads: they may fork, and set $CUDA_VISIBLE_DEVICES.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "acceld/v1/device.pb.h"
#include "backends/cuda/api.h"

namespace acceld::backend::cuda {

struct FoundDevices {
  struct Device {
    // It does not list CUDA C++, which depends on the compilers.
    v1::Device info;
    // Whether it is in the exclusive-process compute mode.
    bool exclusive = false;
  };

  std::vector<Device> devices;
  std::vector<std::string> warnings;
};

absl::StatusOr<FoundDevices> FindDevices();

// Starts the driver so that it sees the device, unless it has started already. The result has no
// handle yet.
absl::StatusOr<Context> FindByUuid(std::string_view uuid);

// Gives `context` the handle of its device's primary context, which the caller must release.
absl::Status RetainContext(Context& context);

}  // namespace acceld::backend::cuda

// What NVML, loaded at run time, knows of one GPU or MIG instance. Thread-safe.
#pragma once

#include <sched.h>

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "backends/backend.h"
#include "backends/sensors.h"

namespace acceld::backend::cuda {

class Nvml : public Object {
 public:
  // `uuid` is as in a v1::Device.
  static absl::StatusOr<std::unique_ptr<Nvml>> Open(
      std::string_view uuid, const std::string& library = "libnvidia-ml.so.1");

  // Each is unset where the GPU does not tell.
  virtual Sensors ReadSensors() const = 0;

  // What the process `pid` has of the GPU's memory, if NVML lists it. It may number processes as
  // the host does, and not as a container.
  virtual std::optional<uint64_t> BytesOf(pid_t pid) const = 0;
};

}  // namespace acceld::backend::cuda

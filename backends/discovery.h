// What some drivers can tell of their devices beyond Driver::Enumerate. Each is an optional
// interface of a Driver, and belongs to its thread.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "backends/backend.h"
#include "base/api/errors.h"
#include "base/os/file.h"

namespace acceld::backend {

// A probe asks these after Enumerate.
class Discovery {
 public:
  virtual ~Discovery() = default;
  // Whether only one process can have that device open.
  virtual bool IsExclusive(uint32_t /*index*/) const { return false; }
  // Whether a process that opens one of the devices takes all of them.
  virtual bool ServesOneProcess() const { return false; }
  // Whether Enumerate may have failed only because another process has the hardware.
  virtual bool IsBusy() const { return false; }
  // What an operator should know although the devices are served. Each is one line.
  virtual std::vector<std::string> Warnings() const { return {}; }
};

inline absl::Status UuidHasGone(std::string_view uuid) {
  return Unavailable("the driver no longer has a device with the UUID ", uuid,
                     "; send the daemon SIGHUP, so that it searches for devices again");
}

// A worker finds its device by the UUID that the probe saw. Without this, it calls Enumerate.
class UuidOpener {
 public:
  virtual ~UuidOpener() = default;
  // It is the first call to the driver. It must fail if no device has that UUID.
  virtual absl::StatusOr<std::unique_ptr<Device>> OpenByUuid(std::string_view uuid) = 0;
};

// Of a backend whose devices are attached. Its options describe one of them.
class AgentUser {
 public:
  virtual ~AgentUser() = default;
  // It is called before Open, with the socket to that device's agent.
  virtual void UseSocket(Fd socket) = 0;
};

}  // namespace acceld::backend

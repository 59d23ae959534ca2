// Host-visible memory for an API whose kernels cannot use a buffer while the host has it mapped.
// Such a buffer is plain host memory, and a command that names one is done through device buffers.
// Belongs to one queue, and to the thread that passes its commands to the driver.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "backends/backend.h"

namespace acceld::backend::host {

class Stager {
 public:
  Stager(const Stager&) = delete;
  Stager& operator=(const Stager&) = delete;
  virtual ~Stager() = default;

  absl::Status Stage(const Command& command);
  // Whether Stage would refuse it for the host memory that it names. Any thread.
  static absl::Status CheckSize(const Dispatch& dispatch);

 protected:
  // The device's driver keeps a buffer that is destroyed until the work that uses it has finished.
  explicit Stager(Device& device) : device_(device) {}

  // Each runs in order with the others, and reaches the host's bytes only when its turn comes.
  // All of their buffers are device-local.
  virtual absl::Status Upload(const char* source, const Range& target) = 0;
  virtual absl::Status Download(const Range& source, char* target) = 0;
  virtual absl::Status Run(const Copy& copy) = 0;
  virtual absl::Status Run(const Fill& fill) = 0;
  virtual absl::Status Run(const Dispatch& dispatch) = 0;
  // Row by row, unless it is overridden.
  virtual absl::Status Run(const StridedCopy& copy);

  Device& device() const { return device_; }

 private:
  absl::Status Route(const Copy& copy);
  absl::Status Route(const StridedCopy& copy);
  absl::Status Route(const Fill& fill);
  absl::Status Route(const Dispatch& dispatch);
  // What it held before is lost.
  absl::StatusOr<const Buffer*> Scratch(size_t slot, uint64_t size);

  Device& device_;
  std::vector<std::unique_ptr<Buffer>> scratch_;
};

}  // namespace acceld::backend::host

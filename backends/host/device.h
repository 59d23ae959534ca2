// The part of a device that is just host memory and threads, for the CPU and dummy backends.
#pragma once

#include <cstdint>
#include <memory>
#include <span>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "acceld/v1/device.pb.h"
#include "backends/backend.h"
#include "backends/host/task_queue.h"

namespace acceld::backend::host {

// Every program of a HostDevice is one of these.
class HostProgram : public Program {
 public:
  // The task keeps its own copy of what `dispatch` only views.
  virtual absl::StatusOr<Task> Prepare(const Dispatch& dispatch) const = 0;
};

class HostDevice : public Device {
 public:
  // Every command takes `latency` longer.
  explicit HostDevice(absl::Duration latency = absl::ZeroDuration()) : latency_(latency) {}

  absl::StatusOr<std::unique_ptr<Buffer>> Allocate(uint64_t size, v1::MemoryType type) override;
  std::unique_ptr<Buffer> ImportHostMemory(std::span<char> memory) override;
  absl::StatusOr<std::unique_ptr<Queue>> CreateQueue() override;

 private:
  const absl::Duration latency_;
};

// Host memory that has no address for kernels, as a Stager takes it.
absl::StatusOr<std::unique_ptr<Buffer>> AllocateUnreachable(uint64_t size);

// What all such devices have in common: memory properties, number formats and launch limits.
v1::Device DescribeHostDevice();

}  // namespace acceld::backend::host

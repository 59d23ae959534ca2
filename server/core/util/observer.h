// What the core tells of itself, for metrics.
#pragma once

#include <cstdint>
#include <string_view>

#include "absl/status/status.h"
#include "absl/time/time.h"
#include "acceld/v1/device.pb.h"
#include "acceld/v1/session.pb.h"

namespace acceld::core {

// Why a worker ended before its session let it go.
enum class Loss : uint8_t {
  // It died, or its driver reported the device lost.
  kCrash,
  kTimeLimit,
  // It took more memory, processes or files than it may.
  kResources,
  kStuck,
  kFailedStart,
};

enum class LoadResult : uint8_t { kCompiled, kCached, kBinary, kFailed };

// It is called from any thread, with locks held.
class Observer {
 public:
  virtual ~Observer() = default;
  // For each device of each new catalog.
  virtual void DeviceOffered(const v1::Device& /*device*/) {}
  virtual void CommandsReceived(std::string_view /*command*/, uint64_t /*count*/) {}
  // Not for work that only inherits a failure, nor for a unary call that is refused.
  virtual void CommandFailed(const absl::Status& /*error*/) {}
  // From acceptance to end, for a sample of the operations: one at a time on each queue.
  virtual void OperationEnded(const v1::Device& /*device*/, absl::Duration /*latency*/) {}
  // For an operation that was pending in the daemon, once it goes to its worker.
  virtual void OperationWaited(const v1::Device& /*device*/, absl::Duration /*wait*/) {}
  // A worker has had operations of one queue for so much longer.
  virtual void QueueRan(const v1::Device& /*device*/, absl::Duration /*time*/) {}
  virtual void ProgramLoaded(const v1::Device& /*device*/, LoadResult /*result*/,
                             absl::Duration /*time*/) {}
  virtual void BytesMoved(const v1::Device& /*device*/, bool /*upload*/, uint64_t /*bytes*/) {}
  virtual void UploadCacheUsed(bool /*hit*/) {}
  virtual void WorkerStarted(const v1::Device& /*device*/) {}
  // Not for one that its session closed.
  virtual void WorkerLost(const v1::Device& /*device*/, Loss /*cause*/) {}
  virtual void Pressure(const v1::PressureEvent& /*event*/) {}
};

}  // namespace acceld::core

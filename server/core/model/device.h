// A device that a session has opened, from its worker's start until the client closes it. It owns
// its queues, and one object for each other part of its state. Its id and its catalog entry never
// change, and the session's lock guards the rest.
#pragma once

#include <cstdint>
#include <memory>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/status.h"
#include "absl/time/time.h"
#include "acceld/v1/device.pb.h"
#include "base/api/errors.h"
#include "server/core/accounting/ledger.h"
#include "server/core/arbiter/gpu_arbiter.h"
#include "server/core/arbiter/run_times.h"
#include "server/core/catalog/catalog.h"
#include "server/core/link/link.h"
#include "server/core/model/control_rpc.h"
#include "server/core/model/device_memory.h"
#include "server/core/model/liveness.h"
#include "server/core/model/queue.h"
#include "server/core/model/worker_connection.h"
#include "server/protocol/wire.h"

namespace acceld::core {

class Device : public std::enable_shared_from_this<Device> {
 public:
  static constexpr std::string_view kKind = "device";
  using Queues = absl::flat_hash_map<TimelineId, std::shared_ptr<Queue>>;

  // `max_worker_memory` is what the worker may take of the host's memory beside its buffers.
  Device(DeviceId id, CatalogDevice catalog, DeviceMemory::Charges charges,
         uint64_t max_worker_memory)
      : id_(id),
        catalog_(std::move(catalog)),
        max_worker_memory_(max_worker_memory),
        memory_(catalog_.info, std::move(charges)) {}

  // For a resumed session that had lost it. It has no worker, no queues and no charges.
  static std::shared_ptr<Device> MakeLost(DeviceId id, const v1::Device& info, Ledger& ledger,
                                          TimelineId first_queue, const absl::Status& cause);

  DeviceId id() const { return id_; }
  const CatalogDevice& catalog() const { return catalog_; }
  const v1::Device& info() const { return catalog_.info; }
  // Adds this device's name to an error.
  absl::Status Locate(const absl::Status& error) const {
    return OnDevice(error, info().backend(), info().name());
  }

  WorkerConnection& worker() { return worker_; }
  const WorkerConnection& worker() const { return worker_; }
  DeviceMemory& memory() { return memory_; }
  const DeviceMemory& memory() const { return memory_; }
  ControlRpc& control() { return control_; }
  Liveness& liveness() { return liveness_; }
  const absl::Status& lost() const { return worker_.lost(); }

  // Gives it its worker, the daemon's transfer queue and the client's first queue, which it
  // returns.
  std::shared_ptr<Queue> Connect(worker::Link link, std::shared_ptr<void> permit,
                                 std::unique_ptr<GpuArbiter::Client> gpu, TimelineId first_queue);
  void MarkStarted();
  // Ends its worker. Returns its queues, whose work the caller must fail.
  Queues Kill(const absl::Status& cause);
  void Disconnect();
  // Call it when the worker has been granted more memory.
  void RaiseMemoryLimit();

  // Whether the GPU's arbiter lets the worker have another operation now. Not once it is lost.
  bool TryAdmit() { return gpu_->TryAdmit(); }
  // Tells the arbiter what the worker has, and what waits for it.
  void ReportGpuUse();
  // Not once it is lost.
  GpuArbiter::Client& gpu() { return *gpu_; }
  RunTimes& run_times() { return run_times_; }
  // Its time so far, which this also brings the session's total up to.
  absl::Duration CountDeviceTime() const;

  // Those that the worker has, the transfer queue included. Empty once the device is lost.
  const Queues& queues() const { return queues_; }
  TimelineId first_queue() const { return first_queue_; }
  std::shared_ptr<Queue> AddQueue(TimelineId id);
  // Its work has ended.
  void RemoveQueue(TimelineId id);

  // Whether any of its bytes may have been marked as failed.
  bool has_failed_bytes() const { return has_failed_bytes_; }
  void NoteFailedBytes() { has_failed_bytes_ = true; }

 private:
  const DeviceId id_;
  const CatalogDevice catalog_;
  const uint64_t max_worker_memory_;
  WorkerConnection worker_;
  DeviceMemory memory_;
  ControlRpc control_;
  Liveness liveness_;
  // Null unless the worker is connected.
  std::unique_ptr<GpuArbiter::Client> gpu_;
  RunTimes run_times_;
  // Null until then.
  std::shared_ptr<DeviceTime> device_time_;
  Queues queues_;
  TimelineId first_queue_{};
  bool has_failed_bytes_ = false;
};

// Those of a session whose workers are connected, closed or not.
using DeviceList = std::vector<std::shared_ptr<Device>>;

}  // namespace acceld::core

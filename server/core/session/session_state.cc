#include "server/core/session/session_state.h"

#include <algorithm>
#include <utility>

#include "absl/time/time.h"
#include "acceld/v1/error.pb.h"
#include "base/api/errors.h"
#include "server/core/model/device.h"
#include "server/core/model/gate.h"
#include "server/core/model/operation.h"
#include "server/core/util/durations.h"

namespace acceld::core {
namespace {

constexpr int kMaxPoints = 4096;

v1::SessionInfo::OpenDevice DescribeDevice(const Device& device) {
  v1::SessionInfo::OpenDevice entry;
  entry.set_id(static_cast<uint64_t>(device.id()));
  entry.set_name(device.info().name());
  entry.set_buffer_count(device.memory().buffer_count());
  entry.set_buffer_bytes(device.memory().buffer_bytes());
  *entry.mutable_device_time() = ToDurationProto(device.CountDeviceTime(), absl::Nanoseconds(1));
  for (const auto& [id, queue] : device.queues())
    entry.set_queued_operations(entry.queued_operations() + queue->unfinished.size());
  if (device.lost().ok()) {
    entry.set_worker_pid(device.worker().supervisor()->pid());
    entry.set_swapped_bytes(device.memory().residency().reported().swapped_bytes);
    *entry.mutable_pool() = device.memory().PoolUsage();
  } else {
    *entry.mutable_lost() = ToProto(device.lost());
  }
  return entry;
}

}  // namespace

SessionState::SessionState(const Environment& environment, const SessionLimits& limits,
                           SessionTimers& timers, Scheduler::CrossCopier copier,
                           std::function<void(std::string_view)> warn)
    : environment_(environment),
      limits_(limits),
      objects_(limits.max_objects),
      events_(objects_),
      validator_(objects_),
      scheduler_(timers, environment.observer, events_, std::move(copier),
                 [this](const Point& point, const Operation& operation) {
                   watchdog_.EnforceTimeLimit(point, operation);
                 }),
      gates_(objects_, events_, scheduler_, timers),
      memory_(environment.ledger, environment.shared_heaps, timers, environment.observer,
              scheduler_, events_, environment.trim_pools),
      peer_memory_(memory_),
      devices_(objects_, events_, scheduler_, memory_, peer_memory_, environment.observer,
               std::move(warn)),
      watchdog_(limits, devices_, scheduler_, timers, environment.observer),
      reports_(scheduler_, devices_.list()) {}

bool SessionState::CanAccept() const {
  return QueuedCommands() < environment_.settings.max_queued_commands &&
         std::max(scheduler_.queued_bytes(), devices_.Backlog()) < limits_.max_queued_bytes;
}

absl::StatusOr<std::vector<Point>> SessionState::FindPoints(const SyncPoints& points) const {
  RETURN_IF_ERROR(ended_);
  if (points.size() > kMaxPoints) {
    return InvalidArgument("the call has ", points.size(), " sync points; the limit is ",
                           kMaxPoints);
  }
  std::vector<Point> found;
  for (const v1::SyncPoint& point : points) {
    ASSIGN_OR_RETURN(found.emplace_back(), objects_.FindPoint(point));
  }
  return found;
}

void SessionState::Describe(v1::SessionInfo& info) const {
  info.set_local_lane(stream_.transport() == Transport::kSharedMemory);
  info.set_queued_commands(QueuedCommands());
  uint64_t pending = scheduler_.queued_commands();
  objects_.ForEach<Gate>([&](const auto& gate) { pending += gate->timeline.ended() == 0; });
  info.set_pending_sync_points(pending);
  objects_.ForEach<Device>([&](const std::shared_ptr<Device>& device) {
    const v1::SessionInfo::OpenDevice& entry = *info.add_devices() = DescribeDevice(*device);
    info.set_buffer_count(info.buffer_count() + entry.buffer_count());
    info.set_buffer_bytes(info.buffer_bytes() + entry.buffer_bytes());
    info.set_swapped_bytes(info.swapped_bytes() + entry.swapped_bytes());
  });
  if (info.swapped_bytes() > 0) info.set_state(v1::SessionInfo::STATE_SWAPPED);
  *info.mutable_device_time() =
      ToDurationProto(scheduler_.device_time()->total(), absl::Nanoseconds(1));
  std::ranges::sort(*info.mutable_devices(), {}, &v1::SessionInfo::OpenDevice::id);
}

StreamSlot::Wake SessionState::Settle() {
  memory_.Settle(devices_.list());
  devices_.Flush();
  watchdog_.Arm();
  const bool stream_has_work = events_.HasNews() || !ended_.ok() || stream_.closed() ||
                               (stream_.wants_capacity() && CanAccept()) ||
                               (stream_.wants_idle() && scheduler_.queued_commands() == 0);
  return stream_has_work ? stream_.wake() : nullptr;
}

void SessionState::End(const absl::Status& reason) {
  if (!ended_.ok()) return;
  ended_ = reason;
  for (const auto& device : devices_.list()) devices_.Abandon(*device, reason);
  gates_.FailAll(reason);
  objects_.Clear();
  validator_.operation() = {};
  scheduler_.EndTrace();
}

}  // namespace acceld::core

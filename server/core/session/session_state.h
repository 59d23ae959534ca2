// All that a session's lock guards: one owner for each part, wired together here. It is reached
// only through Session::Lock and Session::Inspect.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "acceld/v1/session.pb.h"
#include "base/status_macros.h"
#include "server/core/memory/memory_manager.h"
#include "server/core/memory/peer_memory.h"
#include "server/core/model/buffer.h"
#include "server/core/model/object_table.h"
#include "server/core/model/point.h"
#include "server/core/scheduling/event_log.h"
#include "server/core/scheduling/gates.h"
#include "server/core/scheduling/reports.h"
#include "server/core/scheduling/scheduler.h"
#include "server/core/session/environment.h"
#include "server/core/session/stream_slot.h"
#include "server/core/util/session_timers.h"
#include "server/core/util/settings.h"
#include "server/core/validation/validator.h"
#include "server/core/workers/running_devices.h"
#include "server/core/workers/watchdog.h"

namespace acceld::core {

class SessionState {
 public:
  // `warn` writes a line to the session's log.
  SessionState(const Environment& environment, const SessionLimits& limits, SessionTimers& timers,
               Scheduler::CrossCopier copier, std::function<void(std::string_view)> warn);

  const Environment& environment() const { return environment_; }
  const SessionLimits& limits() const { return limits_; }
  ObjectTable& objects() { return objects_; }
  EventLog& events() { return events_; }
  Validator& validator() { return validator_; }
  Scheduler& scheduler() { return scheduler_; }
  // Frees a buffer that a failed call has made, unless the client has done so.
  void Discard(const std::shared_ptr<Buffer>& buffer) {
    if (objects().Remove<Buffer>(static_cast<uint64_t>(buffer->id)).ok()) memory().Free(buffer);
  }
  Gates& gates() { return gates_; }
  MemoryManager& memory() { return memory_; }
  PeerMemoryPool& peer_memory() { return peer_memory_; }
  RunningDevices& devices() { return devices_; }
  Reports& reports() { return reports_; }
  StreamSlot& stream() { return stream_; }
  // Why the session ended.
  const absl::Status& ended() const { return ended_; }

  uint64_t QueuedCommands() const {
    return scheduler_.queued_commands() + memory_.queued_commands() + gates_.queued_commands();
  }
  // Whether more work may be accepted.
  bool CanAccept() const;
  // An object, unless the session has ended.
  template <typename T>
  absl::StatusOr<std::shared_ptr<T>> Find(uint64_t id) const {
    RETURN_IF_ERROR(ended_);
    ASSIGN_OR_RETURN(const auto* found, objects_.Find<T>(id));
    return *found;
  }
  absl::StatusOr<std::vector<Point>> FindPoints(const SyncPoints& points) const;
  // Fills in what is known here.
  void Describe(v1::SessionInfo& info) const;

  // Lets everything move that the changes so far allow, and sends to the workers. Returns what
  // wakes the stream, if that has something to do.
  StreamSlot::Wake Settle();
  // Fails all unfinished work with `reason`, and kills the workers.
  void End(const absl::Status& reason);

 private:
  const Environment& environment_;
  const SessionLimits& limits_;
  ObjectTable objects_;
  EventLog events_;
  Validator validator_;
  Scheduler scheduler_;
  Gates gates_;
  MemoryManager memory_;
  PeerMemoryPool peer_memory_;
  RunningDevices devices_;
  Watchdog watchdog_;
  Reports reports_;
  StreamSlot stream_;
  absl::Status ended_;
};

}  // namespace acceld::core

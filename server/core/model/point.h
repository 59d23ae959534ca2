// Sync points, and the objects that have them. The session's lock guards them.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>

#include "absl/functional/any_invocable.h"
#include "absl/status/status.h"
#include "server/core/model/timeline.h"
#include "server/protocol/wire.h"

namespace acceld::core {

struct Queue;

// A queue or a gate. Only the Scheduler moves its timeline.
struct TimelineOwner : std::enable_shared_from_this<TimelineOwner> {
  explicit TimelineOwner(TimelineId timeline_id) : id(timeline_id) {}
  virtual ~TimelineOwner() = default;
  virtual Queue* AsQueue() { return nullptr; }

  const TimelineId id;
  Timeline timeline;
  // To run once the value has ended.
  std::multimap<uint64_t, absl::AnyInvocable<void()>> watchers;
  // How far the attached stream has been told.
  uint64_t reported = 0;
  // No failure up to here is left for WaitIdle to report.
  uint64_t examined = 0;
};

struct Point {
  bool ended() const { return value <= owner->timeline.ended(); }
  std::optional<absl::Status> outcome() const { return owner->timeline.Outcome(value); }

  std::shared_ptr<TimelineOwner> owner;
  uint64_t value = 0;
};

}  // namespace acceld::core

#include "server/core/workers/time_limits.h"

#include "server/core/handlers/devices.h"

namespace acceld::core {
namespace {

void Expire(SessionState& state, const Point& point, wire::OperationKind kind,
            absl::Duration limit) {
  if (point.ended()) return;
  Device& device = *point.track->AsQueue()->device;
  const absl::Status cause = BlameOperation(
      MakeError(v1::ERROR_REASON_TIME_LIMIT,
                absl::StrCat("it ran past its time limit of ", absl::FormatDuration(limit),
                             ", so the device's worker was ended")),
      wire::OperationName(kind), static_cast<uint64_t>(point.track->id), point.value);
  state.session.environment().observer.CommandFailed(cause);
  LoseDevice(state, device, Loss::kTimeLimit, cause);
}

}  // namespace

void EnforceTimeLimit(SessionState& state, const Point& point, const Operation& operation) {
  const auto start = [&state, point, kind = operation.kind, limit = operation.time_limit] {
    const Timers::Handle timer =
        state.session.After(limit, [=](SessionState& later) { Expire(later, point, kind, limit); });
    state.scheduler.WhenEnded(
        point, [&state, timer] { state.session.environment().timers.Cancel(timer); });
  };
  state.scheduler.WhenEnded({point.track, point.value - 1}, start);
}

}  // namespace acceld::core

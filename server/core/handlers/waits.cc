#include "server/core/handlers/waits.h"

#include <algorithm>
#include <cstddef>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/time/time.h"
#include "acceld/v1/error.pb.h"
#include "base/api/errors.h"
#include "base/status_macros.h"
#include "base/text.h"
#include "server/core/model/point.h"
#include "server/core/model/queue.h"
#include "server/core/session/session_state.h"
#include "server/protocol/wire.h"

namespace acceld::core {
namespace {

constexpr absl::Duration kDefaultTimeout = absl::Seconds(10);

// Keeps a poll's answer within a client's 4 MiB.
constexpr size_t kMaxPollErrorBytes = 2 * kMiB;

bool HasFailed(const Point& point) { return !point.outcome().value_or(absl::OkStatus()).ok(); }

// Turns the bare timeout of Await into one that names what is pending.
absl::Status NamePending(const absl::Status& status, const std::vector<Point>& points,
                         absl::Duration timeout) {
  const auto pending = std::ranges::find_if_not(points, &Point::ended);
  if (ReasonOf(status) != v1::ERROR_REASON_TIMEOUT || pending == points.end()) return status;
  const absl::Status error =
      MakeError(v1::ERROR_REASON_TIMEOUT,
                absl::StrCat("sync point (", pending->owner->id, ", ", pending->value,
                             ") has not ended after ", absl::FormatDuration(timeout)));
  const Queue* queue = pending->owner->AsQueue();
  return queue != nullptr ? queue->device->Locate(error) : error;
}

absl::StatusOr<std::vector<Point>> LatestPoints(SessionState& state,
                                                const v1::WaitIdleRequest& request) {
  std::vector<Point> points;
  const auto add = [&](const std::shared_ptr<Queue>& queue) {
    if (queue->id != wire::kTransferQueue) points.push_back({queue, queue->timeline.submitted()});
  };
  if (request.has_queue()) {
    ASSIGN_OR_RETURN(const auto* queue, state.objects().Find<Queue>(request.queue()));
    RETURN_IF_ERROR((*queue)->device->lost());
    add(*queue);
  } else if (request.has_device()) {
    ASSIGN_OR_RETURN(const auto* device, state.objects().Find<Device>(request.device()));
    RETURN_IF_ERROR((*device)->lost());
    for (const auto& [id, queue] : (*device)->queues()) add(queue);
  } else {
    // The first has queues that are being destroyed, and the second those of lost devices.
    for (const auto& device : state.devices().list()) {
      for (const auto& [id, queue] : device->queues()) add(queue);
    }
    state.objects().ForEach<Queue>([&](const auto& queue) {
      if (!queue->device->lost().ok()) add(queue);
    });
  }
  std::ranges::sort(points, {}, [](const Point& point) { return point.owner->id; });
  return points;
}

absl::Status AwaitAll(Session::Lock& state, const std::vector<Point>& points, const Call& call,
                      absl::Duration timeout) {
  const auto idle = [&] { return std::ranges::all_of(points, &Point::ended); };
  return NamePending(state.Await(call, idle, timeout), points, timeout);
}

}  // namespace

absl::StatusOr<v1::PollResponse> Poll(Session& session, const v1::PollRequest& request,
                                      const Call&) {
  const Session::Lock state(session);
  ASSIGN_OR_RETURN(const auto points, state->FindPoints(request.points()));
  v1::PollResponse response;
  size_t error_bytes = 0;
  for (const Point& point : points) {
    v1::SyncPointState& entry = *response.add_states();
    *entry.mutable_point() = request.points(response.states_size() - 1);
    const auto outcome = point.outcome();
    if (!outcome || outcome->ok()) {
      entry.set_state(outcome ? v1::SyncPointState::STATE_SUCCEEDED
                              : v1::SyncPointState::STATE_PENDING);
      const Queue* queue = outcome ? point.owner->AsQueue() : nullptr;
      if (auto timing = queue != nullptr ? queue->timings.Find(point.value) : std::nullopt) {
        *entry.mutable_timing() = *std::move(timing);
      }
      continue;
    }
    entry.set_state(v1::SyncPointState::STATE_FAILED);
    *entry.mutable_error() = ToProto(*outcome);
    error_bytes += entry.error().ByteSizeLong();
    if (error_bytes > kMaxPollErrorBytes) entry.mutable_error()->clear_message();
  }
  return response;
}

absl::StatusOr<v1::WaitResponse> Wait(Session& session, const v1::WaitRequest& request,
                                      const Call& call) {
  ASSIGN_OR_RETURN(const absl::Duration timeout, ReadDuration("timeout", request.has_timeout(),
                                                              request.timeout(), kDefaultTimeout));
  if (request.any() && request.points().empty()) {
    return InvalidArgument("a wait for any sync point needs at least one");
  }
  Session::Lock state(session);
  ASSIGN_OR_RETURN(const auto points, state->FindPoints(request.points()));
  // The point that decides the answer: end() stands for "all have succeeded".
  auto decider = points.end();
  const auto decided = [&] {
    decider = request.any() ? std::ranges::find_if(points, &Point::ended)
                            : std::ranges::find_if(points, HasFailed);
    return decider != points.end() || std::ranges::all_of(points, &Point::ended);
  };
  RETURN_IF_ERROR(NamePending(state.Await(call, decided, timeout), points, timeout));
  v1::WaitResponse response;
  if (decider != points.end()) {
    RETURN_IF_ERROR(state->reports().Report(*decider));
    response.set_index(decider - points.begin());
  }
  return response;
}

absl::StatusOr<v1::Done> WaitIdle(Session& session, const v1::WaitIdleRequest& request,
                                  const Call& call) {
  ASSIGN_OR_RETURN(const absl::Duration timeout, ReadDuration("timeout", request.has_timeout(),
                                                              request.timeout(), kDefaultTimeout));
  Session::Lock state(session);
  RETURN_IF_ERROR(state->ended());
  ASSIGN_OR_RETURN(const auto points, LatestPoints(*state, request));
  RETURN_IF_ERROR(AwaitAll(state, points, call, timeout));
  for (const Point& point : points) RETURN_IF_ERROR(state->reports().ReportFirstNew(point));
  return v1::Done();
}

absl::Status AwaitDevice(Session::Lock& state, const Device& device, const Call& call) {
  v1::WaitIdleRequest request;
  request.set_device(static_cast<uint64_t>(device.id()));
  ASSIGN_OR_RETURN(const auto points, LatestPoints(*state, request));
  RETURN_IF_ERROR(AwaitAll(state, points, call, absl::InfiniteDuration()));
  return device.lost();
}

absl::Status AwaitBatch(Session& session, uint64_t sequence, const Call& call) {
  Session::Lock state(session);
  const absl::Status waited = state.Await(call, [&] {
    return state->events().accepted() >= sequence || state->stream().wake() == nullptr;
  });
  RETURN_IF_ERROR(waited);
  if (state->events().accepted() >= sequence) return absl::OkStatus();
  return MakeError(
      v1::ERROR_REASON_NO_STREAM,
      absl::StrCat("the call must follow batch ", sequence, ", but the last one accepted is ",
                   state->events().accepted(), " and no stream is attached"));
}

}  // namespace acceld::core

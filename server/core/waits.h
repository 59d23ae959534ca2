// Polling and waiting for sync points. Thread-safe.
#pragma once

#include "server/core/session.h"

namespace acceld::core {

using SyncPoints = google::protobuf::RepeatedPtrField<v1::SyncPoint>;

absl::StatusOr<v1::PollResponse> Poll(Session& session, const v1::PollRequest& request,
                                      const Call& call);
absl::StatusOr<v1::WaitResponse> Wait(Session& session, const v1::WaitRequest& request,
                                      const Call& call);
absl::StatusOr<v1::Done> WaitIdle(Session& session, const v1::WaitIdleRequest& request,
                                  const Call& call);
// Waits until the stream's batch number `sequence` has been accepted.
absl::Status AwaitBatch(Session& session, uint64_t sequence, const Call& call);

// These need the session's lock.
// As WaitIdle, with no timeout.
absl::Status AwaitDevice(Session::Lock& state, const Device& device, const Call& call);
absl::StatusOr<std::vector<Point>> FindPoints(const SessionState& state, const SyncPoints& points);
// The outcome of an ended point, for the client. A failure resumes its queue.
absl::Status Report(const Point& point);

}  // namespace acceld::core

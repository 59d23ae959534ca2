// Polling and waiting for sync points. Thread-safe.
#pragma once

#include <cstdint>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "acceld/v1/session.pb.h"
#include "server/core/model/device.h"
#include "server/core/session/session.h"
#include "server/core/util/call.h"

namespace acceld::core {

absl::StatusOr<v1::PollResponse> Poll(Session& session, const v1::PollRequest& request,
                                      const Call& call);
absl::StatusOr<v1::WaitResponse> Wait(Session& session, const v1::WaitRequest& request,
                                      const Call& call);
absl::StatusOr<v1::Done> WaitIdle(Session& session, const v1::WaitIdleRequest& request,
                                  const Call& call);
// Waits until the stream's batch number `sequence` has been accepted.
absl::Status AwaitBatch(Session& session, uint64_t sequence, const Call& call);

// Waits for the device's accepted work, whatever its outcome.
absl::Status AwaitDevice(Session::Lock& state, const Device& device, const Call& call);

}  // namespace acceld::core

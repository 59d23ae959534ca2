// Gates: sync points that the client ends. The session's lock is held.
#pragma once

#include "server/core/session/session.h"

namespace acceld::core {

absl::StatusOr<std::shared_ptr<Gate>> MakeGate(SessionState& state, TimelineId id,
                                               const v1::CreateGateRequest& request);
absl::Status SignalGate(SessionState& state, const v1::SignalGateRequest& request);
absl::Status DestroyGate(SessionState& state, uint64_t id);

}  // namespace acceld::core

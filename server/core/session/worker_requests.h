// Asks a worker something that takes it a while, on the control socket. Thread-safe.
#pragma once

#include "server/core/session/session.h"

namespace acceld::core {

// Runs under the session's lock, with the device alive.
using AnswerTaker =
    absl::FunctionRef<absl::Status(SessionState& state, worker::ControlReply& answer)>;

// Gives `question` an id that no object has. Call it without the session's lock. `attachment` is a
// descriptor that goes with it.
absl::Status Ask(Session& session, Device& device, worker::ControlRequest question,
                 const Call& call, AnswerTaker take, int attachment = -1);

absl::StatusOr<v1::ReadOutputResponse> ReadOutput(Session& session,
                                                  const v1::ReadOutputRequest& request,
                                                  const Call& call);

}  // namespace acceld::core

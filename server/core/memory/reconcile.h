// Charges a session for what its driver takes beside buffers: programs' variables, kernels' stacks
// and libraries. None of that is known before it has happened. The session's lock is held.
#pragma once

#include "server/core/session/session.h"

namespace acceld::core {

// For a program that has just been loaded. On an error, it must be unloaded.
absl::Status ChargeProgram(const Environment& environment, Program& program, uint64_t bytes);

// Asks the worker for its driver's figure, unless it owes one or has none.
void RequestMeasurement(Device& device);
// Loses the device if that does not fit its budgets.
void OnMeasurement(SessionState& state, Device& device, const worker::ControlReply& reply);

}  // namespace acceld::core

// Ends the worker of an operation that runs for too long: no driver can stop one kernel alone.
// The session's lock guards it.
#pragma once

#include "server/core/session/session.h"

namespace acceld::core {

// The time counts from the end of the operation before `point`.
void EnforceTimeLimit(SessionState& state, const Point& point, const Operation& operation);

}  // namespace acceld::core

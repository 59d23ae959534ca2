// Ends a worker that makes no progress for too long: in a kernel, a compiler or its driver. It
// looks a few times a second, and only while there is something to wait for. The session's lock
// guards it.
#pragma once

#include "server/core/session/session.h"

namespace acceld::core {

// Call it whenever the session may have given a worker something to do.
void KeepWatch(SessionState& state);

}  // namespace acceld::core

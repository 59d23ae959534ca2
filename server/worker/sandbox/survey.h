// Works out what the workers of one driver must be able to reach.
#pragma once

#include "backends/backend.h"
#include "server/worker/control.pb.h"

namespace acceld::worker {

// Once `driver` has enumerated its devices outside a sandbox, and so has loaded its libraries and
// made its device nodes. The paths are canonical, and include those that `asked` has.
SandboxConfig Survey(const backend::Driver& driver, const SandboxConfig& asked);

}  // namespace acceld::worker

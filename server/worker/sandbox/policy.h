// Works out what the workers of one driver must be able to reach.
#pragma once

#include "backends/host_needs.h"
#include "server/protocol/control.pb.h"

namespace acceld::worker {

// Call it once the driver has enumerated its devices outside a sandbox, and so has loaded its
// libraries and made its device nodes. The paths are canonical, and include those that `asked` has.
SandboxConfig MakeSandboxPolicy(const backend::HostNeeds& needs, const SandboxConfig& asked);

}  // namespace acceld::worker

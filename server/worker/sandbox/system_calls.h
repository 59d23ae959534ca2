// Restricts the system calls of this thread, and of all that it starts.
#pragma once

#include "absl/status/status.h"
#include "server/protocol/control.pb.h"

namespace acceld::worker {

// Any other call fails with ENOSYS, which libraries are ready for. Needs no_new_privs.
// Unimplemented if the kernel has no seccomp filters.
absl::Status RestrictSystemCalls(const SandboxConfig& config);

}  // namespace acceld::worker

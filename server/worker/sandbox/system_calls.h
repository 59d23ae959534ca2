// Restricts the system calls of this thread, and of all that it starts.
#pragma once

#include "absl/status/status.h"
#include "server/protocol/control.pb.h"

namespace acceld::worker {

// Any other call fails with ENOSYS, which libraries are ready for. Needs no_new_privs.
// Unimplemented if the kernel has no seccomp filters.
//
// If `config` reports denials, those calls and all that name a path wait for an answer on
// `listener` instead.
absl::Status RestrictSystemCalls(const SandboxConfig& config, int& listener);

}  // namespace acceld::worker

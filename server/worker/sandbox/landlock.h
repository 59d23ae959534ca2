// Restricts the files that this thread, and all that it starts, can open.
#pragma once

#include "absl/status/status.h"
#include "server/protocol/control.pb.h"

namespace acceld::worker {

// Only the scratch folders can be changed. Needs no_new_privs. Unimplemented if the kernel has no
// Landlock.
absl::Status RestrictFiles(const SandboxConfig& config);

}  // namespace acceld::worker

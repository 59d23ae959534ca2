// Restricts the files that this thread, and all that it starts, can open.
#pragma once

#include <filesystem>

#include "absl/status/status.h"
#include "server/protocol/control.pb.h"

namespace acceld::worker {

// Only the scratch folders can be changed. Needs no_new_privs. Unimplemented if the kernel has no
// Landlock.
absl::Status RestrictFiles(const SandboxConfig& config);

// Whether those rules let a file be opened. `path` has no symbolic link.
bool AllowsPath(const SandboxConfig& config, const std::filesystem::path& path, bool writes);

}  // namespace acceld::worker

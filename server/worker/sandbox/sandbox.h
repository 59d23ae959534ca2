// Takes from a worker what its client's kernels and compilers must not have, for good.
#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "server/protocol/control.pb.h"

namespace acceld::worker {

// It binds the calling thread and those that start later, so a worker calls it before its driver
// loads. Returns what it had to leave out because the host's kernel lacks it.
absl::StatusOr<std::vector<std::string>> EnterSandbox(const SandboxConfig& config);

}  // namespace acceld::worker

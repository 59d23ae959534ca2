// The environment of a worker.
#pragma once

#include <string>
#include <vector>

namespace acceld::worker {

// In the sandbox it has only those of the daemon's variables that drivers and compilers read, since
// others may be secrets. `own` are NAME=VALUE, and take the place of the daemon's.
std::vector<std::string> WorkerVariables(bool sandboxed, const std::vector<std::string>& own = {});

}  // namespace acceld::worker

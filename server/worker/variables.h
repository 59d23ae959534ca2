// The environment of a worker.
#pragma once

#include <string>
#include <vector>

namespace acceld::worker {

// In the sandbox it has only those of the daemon's variables that drivers and compilers read, since
// others may be secrets. `scratch` is the only folder that it can write, or empty.
std::vector<std::string> WorkerVariables(bool sandboxed, const std::string& scratch);

}  // namespace acceld::worker

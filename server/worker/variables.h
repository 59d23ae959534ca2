// The environment of a worker in the sandbox.
#pragma once

#include <string>
#include <vector>

namespace acceld::worker {

// Those of the daemon's variables that drivers and compilers read, and no others, which may be
// secrets. `scratch` is the only folder that it can write, or empty.
std::vector<std::string> WorkerVariables(const std::string& scratch);

}  // namespace acceld::worker

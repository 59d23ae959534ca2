// An install brings its own libstdc++, but a process can have only one, and the host's GPU drivers
// may need the host's. Thread-safe.
#pragma once

#include <string>

namespace acceld::worker {

// The path of the host's, if that is the newer. Otherwise empty.
std::string NewerLibstdcxx();

}  // namespace acceld::worker

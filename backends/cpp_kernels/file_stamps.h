// Notices when a file that nvcc or hipcc has read changes, so that the compile cache does not serve
// what was made of it. Those compilers list their files, and read the host's standard library,
// which is too large to hash at every load. Thread-safe.
#pragma once

#include <string>
#include <string_view>

#include "absl/time/time.h"
#include "acceld/v1/device.pb.h"

namespace acceld::backend {

// A program's path, size and time, which stand for its version where it cannot be asked.
std::string StampProgram(const std::string& path);

// Of the files that `rule` lists, as `cc -MD` writes one, except those under `own_folder`. If one
// has changed since `start`, the compiler may have seen either version, and the stamps never hold.
std::string StampDependencies(std::string_view rule, std::string_view own_folder, absl::Time start);

// Whether the stamps in a compiled program's code, if it has any, are those of today's files.
bool HostFilesAreUnchanged(v1::KernelFormat format, std::string_view code);

}  // namespace acceld::backend

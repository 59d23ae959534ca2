// Finding a kernel by name, the same way in the daemon and in clients. Thread-safe.
#pragma once

#include <string_view>

#include "absl/status/statusor.h"
#include "acceld/v1/program.pb.h"

namespace acceld {

// The index of the kernel with that source name or symbol. A template's arguments may have any
// usual spelling, and may be left out if it has one instance. With no name, the only kernel. An
// error lists the kernels that there are.
absl::StatusOr<int> FindKernel(const v1::Program& program, std::string_view name);

}  // namespace acceld

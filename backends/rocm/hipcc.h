// Compiles the device code of any HIP file with the host's hipcc, which needs no GPU. The file's
// host code is parsed, and instantiates kernels, but is never built or run. Thread-safe.
#pragma once

#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "acceld/v1/program.pb.h"
#include "backends/cpp_kernels/typed_compile.h"

namespace acceld::backend::rocm {

// `program` may also be ROCm's clang++. `target` is such as "gfx90a" or "gfx942:sramecc+:xnack-".
absl::StatusOr<TypedBinary> CompileWithHipcc(const std::string& program,
                                             const v1::ProgramSource& source,
                                             std::string_view target);

}  // namespace acceld::backend::rocm

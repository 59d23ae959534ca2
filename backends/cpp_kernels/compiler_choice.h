// Chooses between the two compilers that CUDA and HIP each have. Thread-safe.
//
// A source means what it means to the toolkit's compiler, nvcc or hipcc. The run-time compiler,
// NVRTC or hiprtc, takes only device code, but is many times faster on a small kernel. So that one
// goes first, unless the source could tell them apart. Whichever goes first, the other gets what it
// refuses.
#pragma once

#include <string_view>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "acceld/v1/program.pb.h"
#include "backends/cpp_kernels/typed_compile.h"

namespace acceld::backend {

// Each function returns UNAVAILABLE, with the reason, if the host lacks its compiler.
struct CompilerPair {
  // As messages have them. The option `--compiler=` takes them in any case.
  std::string_view runtime_name;
  std::string_view toolkit_name;
  absl::FunctionRef<absl::StatusOr<TypedBinary>(const v1::ProgramSource&, std::string_view prelude)>
      runtime;
  absl::FunctionRef<absl::StatusOr<TypedBinary>(const v1::ProgramSource&)> toolkit;
};

absl::StatusOr<TypedBinary> CompileWithEither(const CompilerPair& compilers,
                                              v1::ProgramSource source);

}  // namespace acceld::backend

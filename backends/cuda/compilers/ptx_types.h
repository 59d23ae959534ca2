// What NVRTC and nvcc have in common: both make PTX on the way, which tells the kernels that there
// are, and the buffers that those only read. Thread-safe.
#pragma once

#include <string>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "acceld/v1/program.pb.h"
#include "backends/backend.h"
#include "backends/cpp_kernels/typed_compile.h"

namespace acceld::backend::cuda {

struct CubinAndPtx {
  // Without types yet.
  TypedBinary typed;
  std::string ptx;
};

// Like CppCompiler.
struct PtxCompiler {
  std::string_view answer_template;
  absl::FunctionRef<absl::StatusOr<CubinAndPtx>(const v1::ProgramSource&)> compile;
  absl::FunctionRef<absl::StatusOr<Binary>(const v1::ProgramSource&)> mangle;
};

// The result has types for exactly those kernels that a client should see.
absl::StatusOr<TypedBinary> CompileWithPtxTypes(const PtxCompiler& compiler,
                                                const v1::ProgramSource& source);

// For options that name a virtual architecture.
absl::Status NoMachineCode(const v1::ProgramSource& source, std::string_view architecture);

}  // namespace acceld::backend::cuda

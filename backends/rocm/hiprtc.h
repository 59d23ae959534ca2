// Compiles HIP C++ to a code object with hiprtc, opened at run time. Needs no device. Thread-safe.
#pragma once

#include <hip/hiprtc.h>

#include <string_view>

#include "absl/status/statusor.h"
#include "acceld/v1/program.pb.h"
#include "backends/backend.h"
#include "backends/cpp_kernels/standard_headers.h"
#include "backends/cpp_kernels/typed_compile.h"
#include "base/os/dynamic_library.h"

namespace acceld::backend::rocm {

#define ACCELD_HIPRTC_FUNCTIONS(X) \
  X(hiprtcAddNameExpression)       \
  X(hiprtcCompileProgram)          \
  X(hiprtcCreateProgram)           \
  X(hiprtcDestroyProgram)          \
  X(hiprtcGetCode)                 \
  X(hiprtcGetCodeSize)             \
  X(hiprtcGetErrorString)          \
  X(hiprtcGetLoweredName)          \
  X(hiprtcGetProgramLog)           \
  X(hiprtcGetProgramLogSize)

class Hiprtc {
 public:
  static absl::StatusOr<Hiprtc> Load();

  // `target` is such as "gfx90a" or "gfx942:sramecc+:xnack-". `prelude` is included before the
  // code.
  absl::StatusOr<TypedBinary> Compile(const v1::ProgramSource& source, std::string_view target,
                                      std::string_view prelude = "") const;

  ACCELD_HIPRTC_FUNCTIONS(ACCELD_DECLARE)

 private:
  absl::StatusOr<Binary> Run(const v1::ProgramSource& source, std::string_view target,
                             std::string_view prelude, const Headers& substitutes) const;
};

}  // namespace acceld::backend::rocm

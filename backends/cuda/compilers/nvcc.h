// Compiles the device code of any CUDA file with the host's nvcc, which needs no GPU. The file's
// host code is parsed, and instantiates kernels, but is never built or run. Thread-safe.
#pragma once

#include <cstdint>
#include <string>
#include <utility>

#include "absl/status/statusor.h"
#include "acceld/v1/program.pb.h"
#include "backends/cpp_kernels/typed_compile.h"
#include "backends/cuda/compilers/ptx_types.h"
#include "backends/cuda/compilers/target.h"

namespace acceld::backend::cuda {

// The compiler whose preprocessor and standard library `nvcc` will use: `chosen`, unless that is
// empty. Empty if there is none.
std::string FindHostCompiler(const std::string& nvcc, const std::string& chosen);

class Nvcc {
 public:
  // Runs `program` to see whether it suits the driver and the GPU. The error says why not.
  static absl::StatusOr<Nvcc> Check(const std::string& program, const std::string& host_compiler,
                                    const CompileTarget& target);

  // Makes a cubin for the target, unless the source's options name another architecture.
  absl::StatusOr<TypedBinary> Compile(const v1::ProgramSource& source) const;

 private:
  enum class Stop : uint8_t { kAtSymbols, kAtCubin };

  Nvcc() = default;

  absl::StatusOr<CubinAndPtx> Run(const v1::ProgramSource& source, Stop stop) const;

  std::string program_;
  // Empty where nvcc finds it by itself.
  std::string host_compiler_;
  std::pair<int, int> version_;
  std::string architecture_;
};

}  // namespace acceld::backend::cuda

// Compiles device code with NVRTC, which is loaded at run time and needs no GPU. Thread-safe.
#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "acceld/v1/program.pb.h"
#include "backends/cpp_kernels/typed_compile.h"
#include "backends/cuda/compilers/target.h"

namespace acceld::backend::cuda {

class Nvrtc {
 public:
  // Takes the newest NVRTC that suits both the driver and the GPU. The error says why each that
  // the host has does not.
  static absl::StatusOr<Nvrtc> Load(const CompileTarget& target);

  std::string Identity() const;
  // Of the toolkit's headers.
  const std::vector<std::string>& include_folders() const;

  // Makes a cubin for the target, unless the source's options name another architecture. PTX would
  // not do: a driver refuses PTX from an NVRTC that is newer than itself. `prelude` is included
  // before the code.
  absl::StatusOr<TypedBinary> Compile(const v1::ProgramSource& source,
                                      std::string_view prelude = "") const;

 private:
  struct Library;

  Nvrtc(std::shared_ptr<const Library> library, std::string architecture)
      : library_(std::move(library)), architecture_(std::move(architecture)) {}

  std::shared_ptr<const Library> library_;
  std::string architecture_;
};

}  // namespace acceld::backend::cuda

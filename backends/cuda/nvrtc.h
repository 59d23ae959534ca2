// Compiles CUDA C++ with NVRTC, which is loaded at run time and needs no GPU. Thread-safe.
#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "acceld/v1/program.pb.h"
#include "backends/cpp_kernels/typed_compile.h"

namespace acceld::backend::cuda {

class Nvrtc {
 public:
  // Takes the newest NVRTC whose binaries a driver of CUDA `driver_major` can load.
  static absl::StatusOr<Nvrtc> Load(int driver_major);

  std::string Identity() const;
  // Of the toolkit's headers.
  const std::vector<std::string>& include_folders() const;

  // Makes a cubin for `architecture` ("sm_90"), unless the source's options name another. PTX
  // would not do: a driver refuses PTX from an NVRTC that is newer than itself.
  absl::StatusOr<TypedBinary> Compile(const v1::ProgramSource& source,
                                      std::string_view architecture) const;

 private:
  struct Library;

  explicit Nvrtc(std::shared_ptr<const Library> library) : library_(std::move(library)) {}

  std::shared_ptr<const Library> library_;
};

}  // namespace acceld::backend::cuda

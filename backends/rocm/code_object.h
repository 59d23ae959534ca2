// Reads AMD's code objects, of whose kernels the runtime tells next to nothing. Any bytes are safe
// to pass. Needs no device. Thread-safe.
#pragma once

#include <cstdint>
#include <string_view>

#include "absl/status/statusor.h"
#include "acceld/v1/program.pb.h"

namespace acceld::backend::rocm {

struct CodeObject {
  // `image` is an ELF file, or a bundle with one for the processor `wanted`, such as "gfx90a".
  static absl::StatusOr<CodeObject> Read(std::string_view image, std::string_view wanted);

  // Within the image.
  std::string_view elf;
  // Each kernel has its symbol as its name.
  v1::Program program;
  uint64_t variable_bytes = 0;
};

// "gfx942", of "gfx942:sramecc+:xnack-" or of "amdgcn-amd-amdhsa--gfx942".
std::string_view ProcessorOf(std::string_view target);

}  // namespace acceld::backend::rocm

// Reads the kernels, constants and needs of a SPIR-V module. Needs no device. Thread-safe.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "acceld/v1/program.pb.h"

namespace acceld::backend::shaders {

struct Reflection {
  // Its compute entry points and specialization constants. Sizes that depend on a constant are
  // those of its default.
  v1::Program program;
  // The same kernels, in which a binding is read-only only if it is declared so.
  v1::Program declared;
  std::vector<uint32_t> capabilities;
  std::vector<std::string> extensions;
};

// `words` has passed the validator. Resources other than single buffers are Unsupported.
// With `web`, a block's least size is WebGPU's: padded, and with one element of an open array.
absl::StatusOr<Reflection> Reflect(std::span<const uint32_t> words, bool web);

// Into the order of their arguments.
void SortBindings(v1::Kernel& kernel);

}  // namespace acceld::backend::shaders

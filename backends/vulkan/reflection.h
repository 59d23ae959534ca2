// Reads the kernels, constants and needs of a SPIR-V module. Needs no device. Thread-safe.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "acceld/v1/program.pb.h"

namespace acceld::backend::vulkan {

struct Reflection {
  // Its compute entry points and specialization constants. Sizes that depend on a constant are
  // those of its default.
  v1::Program program;
  std::vector<uint32_t> capabilities;
  std::vector<std::string> extensions;
};

// `words` has passed the validator. Resources other than single buffers are Unsupported.
absl::StatusOr<Reflection> Reflect(std::span<const uint32_t> words);

}  // namespace acceld::backend::vulkan

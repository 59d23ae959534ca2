// Makes a client's SPIR-V safe to hand to a driver, for which invalid code is undefined behaviour.
// Needs no device. Thread-safe.
#pragma once

#include <string_view>
#include <vector>

#include "backends/vulkan/reflection.h"

namespace acceld::backend::vulkan {

struct SpirvRules {
  bool vulkan13 = false;
  bool scalar_block_layout = false;
};

struct Shader {
  std::vector<uint32_t> words;
  Reflection reflection;
};

// Validates `code`, and bakes the source's specialization constants into it. Baking, rather than
// leaving it to the driver, lets workgroup and array sizes be checked as they will really be.
absl::StatusOr<Shader> PrepareShader(const v1::ProgramSource& source, std::string_view code,
                                     const SpirvRules& rules);

}  // namespace acceld::backend::vulkan

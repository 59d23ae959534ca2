// Makes a client's SPIR-V safe to hand to a driver, for which invalid code is undefined behaviour.
// Needs no device. Thread-safe.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "absl/status/statusor.h"
#include "acceld/v1/program.pb.h"
#include "backends/shaders/reflection.h"

namespace acceld::backend::shaders {

struct SpirvRules {
  bool vulkan13 = false;
  bool scalar_block_layout = false;
  // For wgpu. See Reflect.
  bool web = false;
};

struct Shader {
  std::vector<uint32_t> words;
  Reflection reflection;
};

// The source's values for the constants that a program declares, by id, each checked for its type.
using ConstantValues = std::unordered_map<uint32_t, std::string>;
absl::StatusOr<ConstantValues> MatchConstants(const v1::ProgramSource& source,
                                              const v1::Program& declared);

// Validates `code`, and bakes the source's specialization constants into it. Baking, rather than
// leaving it to the driver, lets workgroup and array sizes be checked as they will really be.
absl::StatusOr<Shader> PrepareShader(const v1::ProgramSource& source, std::string_view code,
                                     const SpirvRules& rules);

// The module with that compute entry point alone, and without what only the others need.
absl::StatusOr<Shader> IsolateKernel(const Shader& whole, std::string_view kernel,
                                     const SpirvRules& rules);

// Vulkan leaves OpSRem undefined for a negative operand, and NVIDIA takes that for unsigned.
absl::StatusOr<std::vector<uint32_t>> ExpandRemainders(const std::vector<uint32_t>& module);

}  // namespace acceld::backend::shaders

// The two halves of loading GLSL or SPIR-V on Vulkan or wgpu. The first runs glslang and
// SPIRV-Tools, and needs no device. The second only reads what the first has checked. Thread-safe.
#pragma once

#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "acceld/v1/program.pb.h"
#include "backends/backend.h"
#include "backends/shaders/spirv.h"

namespace acceld::backend::shaders {

// The rules as a target for CompileShader.
std::string TargetOf(const SpirvRules& rules);
std::string ShaderCompilerIdentity(const SpirvRules& rules);

// Makes valid SPIR-V, with the source's specialization constants baked in.
absl::StatusOr<Binary> CompileShader(std::string_view target, const v1::ProgramSource& source);

// `code` is from CompileShader, for the same rules.
absl::StatusOr<Shader> ReadShader(std::string_view name, std::string_view code,
                                  const SpirvRules& rules);

}  // namespace acceld::backend::shaders

// Compiles GLSL compute shaders to SPIR-V with shaderc. Needs no device. Thread-safe.
#pragma once

#include "backends/backend.h"

namespace acceld::backend::vulkan {

std::string GlslCompilerIdentity();

absl::StatusOr<Binary> CompileGlsl(const v1::ProgramSource& source);

}  // namespace acceld::backend::vulkan

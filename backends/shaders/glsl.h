// Compiles GLSL compute shaders to SPIR-V with shaderc. Needs no device. Thread-safe.
#pragma once

#include <string>

#include "absl/status/statusor.h"
#include "acceld/v1/program.pb.h"
#include "backends/backend.h"

namespace acceld::backend::shaders {

std::string GlslCompilerIdentity();

// With its macros and headers expanded.
absl::StatusOr<std::string> PreprocessGlsl(const v1::ProgramSource& source);
absl::StatusOr<Binary> CompileGlsl(const v1::ProgramSource& source);

}  // namespace acceld::backend::shaders

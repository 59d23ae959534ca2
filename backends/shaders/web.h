// Makes valid SPIR-V into what wgpu's compiler takes. Thread-safe.
#pragma once

#include <cstdint>

#include "absl/status/status.h"
#include "backends/shaders/spirv.h"

namespace acceld::backend::shaders {

// WebGPU has no combined image and sampler. The sampler of one gets its binding plus this.
inline constexpr uint32_t kSplitSamplerOffset = 500;

// Changes only the words.
absl::Status SuitWgpu(Shader& shader);

}  // namespace acceld::backend::shaders

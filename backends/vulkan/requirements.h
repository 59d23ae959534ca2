// Checks what a shader needs against what a device has. Thread-safe.
#pragma once

#include <cstdint>

#include "absl/status/status.h"
#include "backends/shaders/reflection.h"
#include "backends/vulkan/adapter.h"

namespace acceld::backend::vulkan {

// The most buffers that one kernel may bind.
inline constexpr uint32_t kMaxBindings = 256;

absl::Status CheckRequirements(const shaders::Reflection& shader, const Adapter& adapter);

// Whether its pipelines must be created with no partly filled subgroup.
bool NeedsFullSubgroups(const shaders::Reflection& shader);

}  // namespace acceld::backend::vulkan

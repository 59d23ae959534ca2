// Checks what a shader needs against what a device has. Thread-safe.
#pragma once

#include <cstdint>

#include "absl/status/status.h"
#include "acceld/v1/program.pb.h"
#include "backends/shaders/reflection.h"
#include "backends/vulkan/adapter.h"

namespace acceld::backend::vulkan {

// The most bindings that one kernel may have.
inline constexpr uint32_t kMaxBindings = 256;

// Its capabilities and extensions, which all of its entry points share.
absl::Status CheckModule(const shaders::Reflection& shader, const Adapter& adapter);
absl::Status CheckKernel(const shaders::Reflection& shader, const v1::Kernel& kernel,
                         const Adapter& adapter);

// Whether its pipelines must be created with no partly filled subgroup.
bool NeedsFullSubgroups(const shaders::Reflection& shader);

}  // namespace acceld::backend::vulkan

// wgpu 27 translates the `%` of signed integers to an operation that Vulkan and OpenGL leave
// undefined for negative numbers, and NVIDIA takes those for unsigned. Thread-safe.
#pragma once

#include <string>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"

namespace acceld::backend::wgsl {

// Replaces each such `%` in valid WGSL by a call, and keeps the lines' numbers. WGSL has no
// overloads, so this finds the types by asking which call `compiles`.
absl::StatusOr<std::string> ExpandRemainders(std::string_view text,
                                             absl::FunctionRef<bool(std::string_view)> compiles);

}  // namespace acceld::backend::wgsl

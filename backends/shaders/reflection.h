// Reads the kernels, constants and needs of a SPIR-V module. Needs no device. Thread-safe.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "acceld/v1/program.pb.h"

namespace acceld::backend::shaders {

struct Reflection {
  // Its compute entry points and specialization constants. Sizes that depend on a constant are
  // those of its default.
  v1::Program program;
  // The same kernels, in which a binding is read-only only if it is declared so.
  v1::Program declared;
  std::vector<uint32_t> capabilities;
  std::vector<std::string> extensions;
  // Of any stage.
  int entry_points = 0;
};

// `words` has passed the validator. A kernel that uses what cannot be bound is unsupported.
// With `web`, a block's least size is WebGPU's: padded, and with one element of an open array.
absl::StatusOr<Reflection> Reflect(std::span<const uint32_t> words, bool web);

// What arrays may bring a kernel's bindings to.
inline constexpr uint32_t kMaxArrayBindings = 256;

// Adds `binding` itself, or with a `length` one for each element of an array.
absl::Status AddBindings(const v1::Binding& binding, std::optional<uint64_t> length,
                         v1::Kernel& kernel);
// For a resource that is `what`.
absl::Status CannotBind(std::string_view name, std::string_view what);

// Into the order of their arguments.
void SortBindings(v1::Kernel& kernel);

}  // namespace acceld::backend::shaders

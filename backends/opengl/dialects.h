// Rewrites a compute shader's declarations, so that it may be written for Vulkan or for OpenGL.
// Needs no device. Thread-safe.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"

namespace acceld::backend::opengl {

struct Dialects {
  struct Place {
    auto operator<=>(const Place&) const = default;

    uint32_t set = 0;
    uint32_t binding = 0;
    // OpenGL numbers the two kinds of block separately.
    bool uniform = false;
  };

  // Where the source has its blocks, in ascending order.
  std::vector<Place> places;
  // For glslang, which tells the layout. A block's binding is its index in `places`, and uniforms
  // outside any block have become the push constants.
  std::string vulkan;
  // For the driver. Each kind of block is numbered from 0 in the order of `places`, and the push
  // constants have become one more storage block.
  std::string opengl;
};

// `text` has been preprocessed. What is not understood is left for the compilers to refuse.
absl::StatusOr<Dialects> Translate(std::string_view text);

}  // namespace acceld::backend::opengl

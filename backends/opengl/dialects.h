// Rewrites a compute shader's declarations, so that it may be written for Vulkan or for OpenGL.
// Needs no device. Thread-safe.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"

namespace acceld::backend::opengl {

struct Dialects {
  // OpenGL numbers each of these separately, but has no samplers apart from textures.
  enum class Space : uint8_t { kStorage, kUniform, kTexture, kSampler, kImage };

  struct Place {
    auto operator<=>(const Place&) const = default;

    uint32_t set = 0;
    uint32_t binding = 0;
    Space space = Space::kStorage;
  };

  // Where the source has its blocks, images and samplers, in ascending order.
  std::vector<Place> places;
  // For glslang, which tells the layout. Each binding is an index into `places`, and numbers
  // outside any block have become the push constants.
  std::string vulkan;
  // For the driver. Each space is numbered from 0 in the order of `places`, and the push
  // constants have become one more storage block.
  std::string opengl;
};

// `text` has been preprocessed. What is not understood is left for the compilers to refuse.
// `lengths` has how many bindings each place takes. Without it, `opengl` is of no use.
absl::StatusOr<Dialects> Translate(std::string_view text, std::span<const uint32_t> lengths = {});

}  // namespace acceld::backend::opengl

// The shapes of images and the state of samplers, as plain numbers that pass from the daemon to a
// backend unchanged, and where an image's texels are among its bytes. image.proto says what they
// mean; here no default is left. Thread-safe.
#pragma once

#include <cstdint>
#include <string>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "acceld/v1/device.pb.h"
#include "acceld/v1/image.pb.h"
#include "base/api/extent.h"

namespace acceld {

struct TexelFormat {
  uint32_t bytes() const;
  v1::ImageSlot::Channel seen_as() const;

  // 0 for a format that this build does not know.
  uint32_t channels = 0;
  // As it is stored.
  v1::NumberFormat number = v1::NUMBER_FORMAT_UNSPECIFIED;
  // Whether kernels see its integers as fractions.
  bool normalized = false;
};

TexelFormat TexelOf(v1::ImageFormat format);
// The plain format of that kind, or unspecified if there is none.
v1::ImageFormat FormatOf(const TexelFormat& texel);

// Texels of one level. The third axis is the slice or the layer.
struct ImageBox {
  bool operator==(const ImageBox&) const = default;
  uint64_t texels() const { return Volume(size); }

  uint32_t level = 0;
  Extent origin{};
  Extent size{};
};

struct ImageShape {
  uint32_t texel_bytes() const { return TexelOf(format).bytes(); }
  bool is_cube() const { return kind == v1::IMAGE_KIND_CUBE || kind == v1::IMAGE_KIND_CUBE_ARRAY; }
  bool HasUsage(v1::ImageUsage wanted) const { return (usage >> wanted & 1) != 0; }

  ImageBox Level(uint32_t level) const;
  // Where a level begins among the image's bytes. `levels` gives their end.
  uint64_t LevelOffset(uint32_t level) const;
  uint64_t bytes() const { return LevelOffset(levels); }
  // Where the first texel of `box` is.
  uint64_t OffsetOf(const ImageBox& box) const;
  // About what it takes of a GPU, which stores it in tiles.
  uint64_t EstimateFootprint() const;
  v1::ImageDescription Describe() const;

  v1::ImageKind kind{};
  v1::ImageFormat format{};
  Extent size{};
  uint32_t levels = 0;
  // A bit for each v1::ImageUsage, by its number.
  uint32_t usage = 0;
};

// Such as "2d rgba8 image of 640x480".
std::string FormatImage(const ImageShape& shape);

// Is given a box, and how many texels came before it. An error ends the calls.
using BoxVisitor = absl::FunctionRef<absl::Status(const ImageBox&, uint64_t)>;
// Cuts `count` texels of `whole`, from number `first` on, into at most five boxes.
absl::Status ForEachBox(const ImageBox& whole, uint64_t first, uint64_t count, BoxVisitor visit);
// The same for the texels of all levels.
absl::Status ForEachBox(const ImageShape& shape, uint64_t first, uint64_t count, BoxVisitor visit);

struct SamplerState {
  auto operator<=>(const SamplerState&) const = default;
  bool filters() const { return linear != 0 || linear_mips != 0; }

  // Unspecified where there is no sampler.
  v1::Sampler::Address address{};
  uint8_t linear = 0;
  uint8_t linear_mips = 0;
  uint16_t texel_coordinates = 0;
};

// What a kernel sees of an image.
struct ImageAccess {
  auto operator<=>(const ImageAccess&) const = default;

  v1::ImageUsage usage{};
  v1::ImageKind kind{};
  uint32_t level = 0;
  uint32_t levels = 0;
  SamplerState sampler;
};

}  // namespace acceld

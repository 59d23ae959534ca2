// Images and samplers. The messages in image.proto say what each field means. An Image is cheap to
// copy and thread-safe; the last copy releases.
#pragma once

#include <cstdint>
#include <optional>
#include <utility>
#include <variant>
#include <vector>

#include "acceld/buffer.h"
#include "acceld/sync_point.h"
#include "acceld/v1/image.pb.h"

namespace acceld {

struct ImageOptions {
  v1::ImageKind kind = v1::IMAGE_KIND_2D;
  v1::ImageFormat format = v1::IMAGE_FORMAT_RGBA8;
  uint32_t width = 0;
  uint32_t height = 0;
  std::optional<uint32_t> depth;
  uint32_t levels = 1;
  // Empty allows every usage that the device has for the format.
  std::vector<v1::ImageUsage> usage;
};

struct Sampler {
  v1::Sampler::Filter filter = v1::Sampler::FILTER_NEAREST;
  v1::Sampler::Filter mip_filter = v1::Sampler::FILTER_NEAREST;
  v1::Sampler::Address address = v1::Sampler::ADDRESS_CLAMP;
  bool texel_coordinates = false;
};

// An image as a kernel's argument. It does not keep the image.
struct ImageView {
  ImageView Sampled(const Sampler& with) const { return {image, level, levels, with}; }

  BufferRange image;
  uint32_t level = 0;
  std::optional<uint32_t> levels;
  std::optional<Sampler> sampler;
};

// Texels of one level, along x, y and then the slices or layers. It does not keep the image.
struct ImageRegion {
  BufferRange image;
  uint32_t level = 0;
  std::vector<uint32_t> origin;
  // Empty reaches to the end of the level.
  std::vector<uint32_t> size;
};

// At least one side is a region. One of the two may be on another device.
struct ImageCopy {
  std::variant<ImageRegion, BufferRange> source;
  std::variant<ImageRegion, BufferRange> target;
};

class Image {
 public:
  // With every default filled in.
  const v1::ImageDescription& description() const { return description_; }
  // Its texels without any padding, level after level. Write, read, copy or free it through this.
  const Buffer& bytes() const { return bytes_; }

  ImageView Level(uint32_t level) const { return {bytes_, level, 1, std::nullopt}; }
  ImageView Sampled(const Sampler& sampler) const { return {bytes_, 0, std::nullopt, sampler}; }
  ImageRegion Region(uint32_t level = 0, std::vector<uint32_t> origin = {},
                     std::vector<uint32_t> size = {}) const {
    return {bytes_, level, std::move(origin), std::move(size)};
  }

 private:
  friend struct internal::Access;
  Image(Buffer bytes, v1::ImageDescription description)
      : bytes_(std::move(bytes)), description_(std::move(description)) {}

  Buffer bytes_;
  v1::ImageDescription description_;
};

}  // namespace acceld

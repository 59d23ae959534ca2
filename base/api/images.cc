#include "base/api/images.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstddef>
#include <utility>

#include "absl/strings/str_cat.h"
#include "base/api/names.h"
#include "base/bytes.h"
#include "base/status_macros.h"

namespace acceld {
namespace {

// The plain formats have these in order, each with 1, 2 and 4 channels.
constexpr auto kNumbers = std::to_array<std::pair<v1::NumberFormat, bool>>({
    {v1::NUMBER_FORMAT_U8, true},
    {v1::NUMBER_FORMAT_I8, true},
    {v1::NUMBER_FORMAT_U8, false},
    {v1::NUMBER_FORMAT_I8, false},
    {v1::NUMBER_FORMAT_U16, true},
    {v1::NUMBER_FORMAT_I16, true},
    {v1::NUMBER_FORMAT_U16, false},
    {v1::NUMBER_FORMAT_I16, false},
    {v1::NUMBER_FORMAT_F16, false},
    {v1::NUMBER_FORMAT_U32, false},
    {v1::NUMBER_FORMAT_I32, false},
    {v1::NUMBER_FORMAT_F32, false},
});
static_assert(kNumbers.size() * 3 == v1::IMAGE_FORMAT_RGBA32F);

}  // namespace

uint32_t TexelFormat::bytes() const { return channels * SizeOf(number); }

v1::ImageSlot::Channel TexelFormat::seen_as() const {
  if (normalized || IsFloat(number)) return v1::ImageSlot::CHANNEL_FLOAT;
  return IsSignedInteger(number) ? v1::ImageSlot::CHANNEL_SIGNED : v1::ImageSlot::CHANNEL_UNSIGNED;
}

TexelFormat TexelOf(v1::ImageFormat format) {
  if (format == v1::IMAGE_FORMAT_RGBA8_SRGB || format == v1::IMAGE_FORMAT_BGRA8)
    format = v1::IMAGE_FORMAT_RGBA8;
  if (format < v1::IMAGE_FORMAT_R8 || format > v1::IMAGE_FORMAT_RGBA32F) return {};
  const auto [number, normalized] = kNumbers[(format - 1) / 3];
  return {1U << (format - 1) % 3, number, normalized};
}

v1::ImageFormat FormatOf(const TexelFormat& texel) {
  const auto* row = std::ranges::find(kNumbers, std::pair(texel.number, texel.normalized));
  if (row == kNumbers.end() || texel.channels > 4 || !std::has_single_bit(texel.channels))
    return v1::IMAGE_FORMAT_UNSPECIFIED;
  return static_cast<v1::ImageFormat>((row - kNumbers.begin()) * 3 +
                                      std::bit_width(texel.channels));
}

ImageBox ImageShape::Level(uint32_t level) const {
  const auto halve = [level](uint32_t length) { return std::max(length >> level, 1U); };
  return {level,
          {},
          {halve(size[0]), halve(size[1]), kind == v1::IMAGE_KIND_3D ? halve(size[2]) : size[2]}};
}

uint64_t ImageShape::LevelOffset(uint32_t level) const {
  uint64_t texels = 0;
  for (uint32_t earlier = 0; earlier < level; ++earlier) texels += Level(earlier).texels();
  return texels * texel_bytes();
}

uint64_t ImageShape::OffsetOf(const ImageBox& box) const {
  const Extent whole = Level(box.level).size;
  const auto [x, y, z] = box.origin;
  return LevelOffset(box.level) + ((uint64_t{z} * whole[1] + y) * whole[0] + x) * texel_bytes();
}

uint64_t ImageShape::EstimateFootprint() const {
  // NVIDIA's tiles are 64 bytes wide, and from 8 to 128 rows high.
  uint64_t footprint = 0;
  for (uint32_t level = 0; level < levels; ++level) {
    const auto [width, height, depth] = Level(level).size;
    const uint32_t tile_rows = std::clamp(std::bit_ceil(height), 8U, 128U);
    footprint += RoundUp(uint64_t{width} * texel_bytes(), 64) * RoundUp(height, tile_rows) * depth;
  }
  return footprint;
}

v1::ImageDescription ImageShape::Describe() const {
  v1::ImageDescription description;
  description.set_kind(kind);
  description.set_format(format);
  description.set_width(size[0]);
  description.set_height(size[1]);
  description.set_depth(size[2]);
  description.set_levels(levels);
  for (const auto each : {v1::IMAGE_USAGE_STORAGE, v1::IMAGE_USAGE_SAMPLED}) {
    if (HasUsage(each)) description.add_usage(each);
  }
  return description;
}

std::string FormatImage(const ImageShape& shape) {
  return absl::StrCat(NameOf(shape.kind), " ", NameOf(shape.format), " image of ",
                      shape.kind == v1::IMAGE_KIND_2D && shape.size[2] == 1
                          ? absl::StrCat(shape.size[0], "x", shape.size[1])
                          : FormatExtent(shape.size));
}

absl::Status ForEachBox(const ImageBox& whole, uint64_t first, uint64_t count, BoxVisitor visit) {
  const uint64_t row = whole.size[0];
  const uint64_t slice = row * whole.size[1];
  for (uint64_t done = 0; done < count;) {
    const uint64_t at = first + done;
    const uint64_t left = count - done;
    const Extent start = Narrow({at % row, at % slice / row, at / slice});
    ImageBox box = whole;
    for (size_t axis = 0; axis < start.size(); ++axis) box.origin[axis] += start[axis];
    if (start[0] != 0 || left < row) {
      box.size = Narrow({std::min(left, row - start[0]), 1, 1});
    } else if (start[1] != 0 || left < slice) {
      box.size = Narrow({row, std::min<uint64_t>(left / row, whole.size[1] - start[1]), 1});
    } else {
      box.size[2] = left / slice;
    }
    RETURN_IF_ERROR(visit(box, done));
    done += box.texels();
  }
  return absl::OkStatus();
}

absl::Status ForEachBox(const ImageShape& shape, uint64_t first, uint64_t count, BoxVisitor visit) {
  uint64_t done = 0;
  for (uint32_t level = 0; done < count; ++level) {
    const ImageBox whole = shape.Level(level);
    const uint64_t skipped = std::min(first, whole.texels());
    const uint64_t here = std::min(count - done, whole.texels() - skipped);
    RETURN_IF_ERROR(ForEachBox(whole, skipped, here, [&](const ImageBox& box, uint64_t before) {
      return visit(box, done + before);
    }));
    first -= skipped;
    done += here;
  }
  return absl::OkStatus();
}

}  // namespace acceld

#include "backends/shaders/image_types.h"

#include <cstdint>
#include <glslang/SPIRV/spirv.hpp11>
#include <string>

#include "absl/strings/str_replace.h"
#include "base/api/errors.h"
#include "base/api/images.h"
#include "base/api/names.h"

namespace acceld::backend::shaders {

absl::StatusOr<v1::ImageSlot> SlotOf(Words operands, v1::NumberFormat number) {
  const spv::Dim dimensions{operands[2]};
  const bool arrayed = operands[4] != 0;
  if (operands[3] == 1) return Unsupported("a depth image");
  if (operands[5] != 0) return Unsupported("a multisampled image");
  v1::ImageSlot slot;
  if (dimensions == spv::Dim::Dim2D) {
    slot.set_kind(arrayed ? v1::IMAGE_KIND_ARRAY : v1::IMAGE_KIND_2D);
  } else if (dimensions == spv::Dim::Cube) {
    slot.set_kind(arrayed ? v1::IMAGE_KIND_CUBE_ARRAY : v1::IMAGE_KIND_CUBE);
  } else if (dimensions == spv::Dim::Dim3D) {
    slot.set_kind(v1::IMAGE_KIND_3D);
  } else {
    return Unsupported("an image of the kind ", spv::DimToString(dimensions));
  }
  if (SizeOf(number) == sizeof(uint64_t)) return Unsupported("an image of 64-bit numbers");
  if (SizeOf(number) != 0) slot.set_channel(TexelFormat{.number = number}.seen_as());
  slot.set_usage(operands[6] == 2 ? v1::IMAGE_USAGE_STORAGE : v1::IMAGE_USAGE_SAMPLED);
  const spv::ImageFormat format{operands[7]};
  if (format == spv::ImageFormat::Unknown || slot.usage() != v1::IMAGE_USAGE_STORAGE) return slot;
  const std::string name = spv::ImageFormatToString(format);
  const auto ours = ParseName<v1::ImageFormat>(absl::StrReplaceAll(name, {{"Snorm", "_snorm"}}));
  if (!ours) return Unsupported("an image of the format ", name);
  slot.set_format(*ours);
  return slot;
}

}  // namespace acceld::backend::shaders

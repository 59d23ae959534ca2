#include "server/compiler/slang/types.h"

#include <algorithm>
#include <array>
#include <cstdint>
#include <string_view>
#include <utility>

#include "base/api/errors.h"
#include "base/api/images.h"
#include "base/api/names.h"

namespace acceld::compile::slang {
namespace {

constexpr auto kImageFormatNames = std::to_array<std::string_view>({
#define SLANG_FORMAT(name, description) #name,
#include <slang-image-format-defs.h>
#undef SLANG_FORMAT
});

v1::ImageKind KindOfShape(unsigned shape) {
  switch (shape & ~unsigned{SLANG_TEXTURE_COMBINED_FLAG}) {
    case SLANG_TEXTURE_2D:
      return v1::IMAGE_KIND_2D;
    case SLANG_TEXTURE_3D:
      return v1::IMAGE_KIND_3D;
    case SLANG_TEXTURE_2D_ARRAY:
      return v1::IMAGE_KIND_ARRAY;
    case SLANG_TEXTURE_CUBE:
      return v1::IMAGE_KIND_CUBE;
    case SLANG_TEXTURE_CUBE_ARRAY:
      return v1::IMAGE_KIND_CUBE_ARRAY;
    default:
      return v1::IMAGE_KIND_UNSPECIFIED;
  }
}

}  // namespace

v1::NumberFormat FormatOf(SlangScalarType type) {
  constexpr auto kFormats = std::to_array<std::pair<SlangScalarType, v1::NumberFormat>>({
      {SLANG_SCALAR_TYPE_BOOL, v1::NUMBER_FORMAT_U32},
      {SLANG_SCALAR_TYPE_INT8, v1::NUMBER_FORMAT_I8},
      {SLANG_SCALAR_TYPE_UINT8, v1::NUMBER_FORMAT_U8},
      {SLANG_SCALAR_TYPE_INT16, v1::NUMBER_FORMAT_I16},
      {SLANG_SCALAR_TYPE_UINT16, v1::NUMBER_FORMAT_U16},
      {SLANG_SCALAR_TYPE_INT32, v1::NUMBER_FORMAT_I32},
      {SLANG_SCALAR_TYPE_UINT32, v1::NUMBER_FORMAT_U32},
      {SLANG_SCALAR_TYPE_INT64, v1::NUMBER_FORMAT_I64},
      {SLANG_SCALAR_TYPE_UINT64, v1::NUMBER_FORMAT_U64},
      {SLANG_SCALAR_TYPE_FLOAT16, v1::NUMBER_FORMAT_F16},
      {SLANG_SCALAR_TYPE_FLOAT32, v1::NUMBER_FORMAT_F32},
      {SLANG_SCALAR_TYPE_FLOAT64, v1::NUMBER_FORMAT_F64},
  });
  const auto* found = std::ranges::find(kFormats, type, [](const auto& row) { return row.first; });
  return found != kFormats.end() ? found->second : v1::NUMBER_FORMAT_UNSPECIFIED;
}

absl::StatusOr<Texture> TextureOf(const Api& api, SlangReflectionType* type,
                                  SlangImageFormat format) {
  const SlangResourceShape shape = api.spReflectionType_GetResourceShape(type);
  Texture texture;
  v1::ImageSlot& slot = texture.slot;
  slot.set_kind(KindOfShape(shape));
  if (slot.kind() == v1::IMAGE_KIND_UNSPECIFIED)
    return Unsupported("a resource that is no buffer, and no plain 2D, 3D, array or cube texture");
  SlangReflectionType* element = api.spReflectionType_GetResourceResultType(type);
  texture.number = FormatOf(api.spReflectionType_GetScalarType(element));
  const TexelFormat plain{std::max<uint32_t>(api.spReflectionType_GetElementCount(element), 1),
                          texture.number};
  texture.plain_format = acceld::FormatOf(plain);
  texture.read_only = api.spReflectionType_GetResourceAccess(type) == SLANG_RESOURCE_ACCESS_READ;
  slot.set_channel(plain.seen_as());
  slot.set_combined((shape & SLANG_TEXTURE_COMBINED_FLAG) != 0);
  slot.set_usage(texture.read_only ? v1::IMAGE_USAGE_SAMPLED : v1::IMAGE_USAGE_STORAGE);
  if (texture.read_only || format == SLANG_IMAGE_FORMAT_unknown) return texture;
  const std::string_view name = format < kImageFormatNames.size() ? kImageFormatNames[format] : "?";
  const auto ours = ParseName<v1::ImageFormat>(name);
  if (!ours) return Unsupported("a texture of the format ", name);
  slot.set_format(*ours);
  return texture;
}

}  // namespace acceld::compile::slang

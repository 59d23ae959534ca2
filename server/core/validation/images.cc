#include "server/core/validation/images.h"

#include <algorithm>
#include <bit>
#include <cstddef>
#include <iterator>
#include <string_view>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "base/api/errors.h"
#include "base/api/extent.h"
#include "base/api/names.h"
#include "base/bytes.h"
#include "base/status_macros.h"
#include "server/core/validation/arguments.h"

namespace acceld::core {
namespace {

constexpr uint32_t kCubeFaces = 6;

absl::Status CheckSide(std::string_view what, uint32_t value, uint32_t most) {
  if (value >= 1 && value <= most) return absl::OkStatus();
  return InvalidArgument("its ", what, " is ", value, "; it must be from 1 to ", most);
}

absl::Status CheckImageSize(const ImageShape& shape, const v1::DeviceLimits& limits) {
  const auto [width, height, depth] = shape.size;
  const bool is_3d = shape.kind == v1::IMAGE_KIND_3D;
  const uint32_t side = is_3d             ? limits.max_image_3d()
                        : shape.is_cube() ? limits.max_image_cube()
                                          : limits.max_image_2d();
  RETURN_IF_ERROR(CheckSide("width", width, side));
  RETURN_IF_ERROR(CheckSide("height", height, side));
  RETURN_IF_ERROR(is_3d ? CheckSide("depth", depth, side)
                        : CheckSide("number of layers", depth, limits.max_image_layers()));
  if (shape.kind == v1::IMAGE_KIND_2D && depth != 1)
    return InvalidArgument("its depth is ", depth, "; a 2d image has 1, so use 3d or array");
  if (shape.is_cube() && width != height) return InvalidArgument("a cube's faces must be square");
  if (shape.is_cube() && (shape.kind == v1::IMAGE_KIND_CUBE ? depth : depth % 6 + 6) != kCubeFaces)
    return InvalidArgument("it has ", depth, " layers, but each cube has ", kCubeFaces);
  return CheckSide("number of levels", shape.levels,
                   std::bit_width(std::max({width, height, is_3d ? depth : 1})));
}

absl::Status SetUsage(const v1::ImageDescription& image, const v1::Device& device,
                      ImageShape& shape) {
  const v1::ImageFormatInfo* info = FindImageFormat(device, shape.format);
  if (info == nullptr) {
    const auto name = [](std::string* out, const auto& each) { *out += NameOf(each.format()); };
    return Unsupported("the device has no format ", NameOf(shape.format), "; it has ",
                       absl::StrJoin(device.image_formats(), ", ", name));
  }
  for (const int usage : image.usage().empty() ? info->usage() : image.usage()) {
    if (std::ranges::count(info->usage(), usage) == 0 || !v1::ImageUsage_IsValid(usage)) {
      return Unsupported("the device lacks the usage ", NameOf(static_cast<v1::ImageUsage>(usage)),
                         " for ", NameOf(shape.format), "; it has ",
                         JoinNames<v1::ImageUsage>(info->usage()));
    }
    shape.usage |= 1U << usage;
  }
  return absl::OkStatus();
}

}  // namespace

const v1::ImageFormatInfo* FindImageFormat(const v1::Device& device, v1::ImageFormat format) {
  const auto found =
      std::ranges::find(device.image_formats(), format, &v1::ImageFormatInfo::format);
  return found != device.image_formats().end() && TexelOf(format).channels > 0 ? &*found : nullptr;
}

std::string NameImage(uint64_t id, const ImageShape& shape) {
  return absl::StrCat("image ", id, " (", FormatImage(shape), ")");
}

absl::StatusOr<ImageShape> CheckImage(const v1::ImageDescription& image, const v1::Device& device) {
  RETURN_IF_ERROR(CheckFeature(device, v1::FEATURE_IMAGES));
  if (!v1::ImageKind_IsValid(image.kind()))
    return InvalidArgument("there is no kind of image ", image.kind());
  ImageShape shape{.kind = std::max(image.kind(), v1::IMAGE_KIND_2D),
                   .format = image.format(),
                   .levels = image.has_levels() ? image.levels() : 1};
  const uint32_t usual_depth = shape.is_cube() ? kCubeFaces : 1;
  shape.size = {image.width(), image.height(), image.has_depth() ? image.depth() : usual_depth};
  absl::Status status = SetUsage(image, device, shape);
  if (status.ok()) status = CheckImageSize(shape, device.limits());
  if (status.ok()) return shape;
  return WithContext(status, "cannot make the " + FormatImage(shape));
}

absl::Status CheckLevel(uint64_t id, const ImageShape& shape, uint32_t level) {
  if (level < shape.levels) return absl::OkStatus();
  return InvalidArgument(NameImage(id, shape), " has no level ", level, "; its last is ",
                         shape.levels - 1);
}

absl::StatusOr<ImageBox> CheckRegion(const v1::ImageRegion& region, const ImageShape& shape) {
  RETURN_IF_ERROR(CheckLevel(region.image(), shape, region.level()));
  const Extent whole = shape.Level(region.level()).size;
  if (const int axes = std::max(region.origin_size(), region.size_size()); axes > std::ssize(whole))
    return InvalidArgument("a region of image ", region.image(), " has ", axes,
                           " axes; it takes 3");
  ImageBox box{.level = region.level()};
  std::ranges::copy(region.origin(), box.origin.begin());
  for (size_t axis = 0; axis < whole.size(); ++axis)
    box.size[axis] = whole[axis] - std::min(whole[axis], box.origin[axis]);
  std::ranges::copy(region.size(), box.size.begin());
  for (size_t axis = 0; axis < whole.size(); ++axis) {
    if (box.size[axis] > 0 && RangeFits(box.origin[axis], box.size[axis], whole[axis])) continue;
    return InvalidArgument("the region of ", FormatExtent(box.size), " at (",
                           absl::StrJoin(box.origin, ", "), ") is empty or outside level ",
                           box.level, " of image ", region.image(), ", which has ",
                           FormatExtent(whole));
  }
  return box;
}

absl::StatusOr<SamplerState> CheckSampler(const v1::Sampler& sampler, const v1::Device& device) {
  if (!v1::Sampler::Filter_IsValid(sampler.filter()) ||
      !v1::Sampler::Filter_IsValid(sampler.mip_filter()) ||
      !v1::Sampler::Address_IsValid(sampler.address())) {
    return InvalidArgument("the sampler has a filter or an address mode that does not exist");
  }
  const SamplerState state{std::max(sampler.address(), v1::Sampler::ADDRESS_CLAMP),
                           sampler.filter() == v1::Sampler::FILTER_LINEAR,
                           sampler.mip_filter() == v1::Sampler::FILTER_LINEAR,
                           sampler.texel_coordinates()};
  if (state.address == v1::Sampler::ADDRESS_BORDER)
    RETURN_IF_ERROR(CheckFeature(device, v1::FEATURE_BORDER_ADDRESS));
  if (!sampler.texel_coordinates()) return state;
  RETURN_IF_ERROR(CheckFeature(device, v1::FEATURE_TEXEL_COORDINATES));
  if (state.address == v1::Sampler::ADDRESS_CLAMP || state.address == v1::Sampler::ADDRESS_BORDER)
    return state;
  return InvalidArgument("the sampler's address mode is ", NameOf(state.address),
                         "; with texel coordinates it must be clamp or border");
}

}  // namespace acceld::core

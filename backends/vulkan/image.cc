#include "backends/vulkan/image.h"

#include <array>

#include "acceld/v1/image.pb.h"
#include "backends/vulkan/formats.h"
#include "base/status_macros.h"

namespace acceld::backend::vulkan {

VkImageCreateInfo ImageInfoOf(const ImageShape& shape) {
  const bool is_3d = shape.kind == v1::IMAGE_KIND_3D;
  VkImageCreateInfo info{
      .sType = VK_STRUCTURE_TYPE_IMAGE_CREATE_INFO,
      .imageType = is_3d ? VK_IMAGE_TYPE_3D : VK_IMAGE_TYPE_2D,
      .format = kImageFormats[shape.format],
      .extent = {shape.size[0], shape.size[1], is_3d ? shape.size[2] : 1},
      .mipLevels = shape.levels,
      .arrayLayers = is_3d ? 1 : shape.size[2],
      .samples = VK_SAMPLE_COUNT_1_BIT,
      .tiling = VK_IMAGE_TILING_OPTIMAL,
      .usage = VK_IMAGE_USAGE_TRANSFER_SRC_BIT | VK_IMAGE_USAGE_TRANSFER_DST_BIT};
  if (shape.is_cube()) info.flags = VK_IMAGE_CREATE_CUBE_COMPATIBLE_BIT;
  if (shape.HasUsage(v1::IMAGE_USAGE_STORAGE)) info.usage |= VK_IMAGE_USAGE_STORAGE_BIT;
  if (shape.HasUsage(v1::IMAGE_USAGE_SAMPLED)) info.usage |= VK_IMAGE_USAGE_SAMPLED_BIT;
  return info;
}

VulkanImage::~VulkanImage() {
  views_.clear();
  destroy_();
}

absl::StatusOr<VkImageView> VulkanImage::View(ImageAccess access) const {
  // By the numbers of v1::ImageKind.
  constexpr std::array kTypes = {VK_IMAGE_VIEW_TYPE_2D,   VK_IMAGE_VIEW_TYPE_2D,
                                 VK_IMAGE_VIEW_TYPE_3D,   VK_IMAGE_VIEW_TYPE_2D_ARRAY,
                                 VK_IMAGE_VIEW_TYPE_CUBE, VK_IMAGE_VIEW_TYPE_CUBE_ARRAY};
  access.usage = {};
  access.sampler = {};
  Owned<VkImageView>& view = views_[access];
  if (view.get() != VK_NULL_HANDLE) return view.get();
  const VkImageViewCreateInfo info{
      .sType = VK_STRUCTURE_TYPE_IMAGE_VIEW_CREATE_INFO,
      .image = handle_,
      .viewType = kTypes[access.kind],
      .format = kImageFormats[shape().format],
      .subresourceRange = {VK_IMAGE_ASPECT_COLOR_BIT, access.level, access.levels, 0,
                           VK_REMAINING_ARRAY_LAYERS}};
  ASSIGN_OR_RETURN(view, ACCELD_VULKAN_MAKE(context_, ImageView, info));
  return view.get();
}

absl::StatusOr<VkSampler> Samplers::For(const ImageView& view) {
  // By the numbers of v1::Sampler::Address.
  constexpr std::array kModes = {
      VK_SAMPLER_ADDRESS_MODE_CLAMP_TO_EDGE, VK_SAMPLER_ADDRESS_MODE_CLAMP_TO_EDGE,
      VK_SAMPLER_ADDRESS_MODE_REPEAT, VK_SAMPLER_ADDRESS_MODE_MIRRORED_REPEAT,
      VK_SAMPLER_ADDRESS_MODE_CLAMP_TO_BORDER};
  const SamplerState& state = view.access.sampler;
  const bool of_integers =
      view.image != nullptr &&
      TexelOf(view.image->properties().image->format).seen_as() != v1::ImageSlot::CHANNEL_FLOAT;
  Owned<VkSampler>& sampler = made_[{state, of_integers}];
  if (sampler.get() != VK_NULL_HANDLE) return sampler.get();
  const VkFilter filter = state.linear != 0 ? VK_FILTER_LINEAR : VK_FILTER_NEAREST;
  const VkSamplerCreateInfo info{
      .sType = VK_STRUCTURE_TYPE_SAMPLER_CREATE_INFO,
      .magFilter = filter,
      .minFilter = filter,
      .mipmapMode =
          state.linear_mips != 0 ? VK_SAMPLER_MIPMAP_MODE_LINEAR : VK_SAMPLER_MIPMAP_MODE_NEAREST,
      .addressModeU = kModes[state.address],
      .addressModeV = kModes[state.address],
      .addressModeW = kModes[state.address],
      .maxLod = VK_LOD_CLAMP_NONE,
      .borderColor = of_integers ? VK_BORDER_COLOR_INT_TRANSPARENT_BLACK
                                 : VK_BORDER_COLOR_FLOAT_TRANSPARENT_BLACK};
  ASSIGN_OR_RETURN(sampler, ACCELD_VULKAN_MAKE(context_, Sampler, info));
  return sampler.get();
}

}  // namespace acceld::backend::vulkan

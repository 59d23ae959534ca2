#include "backends/wgpu/image.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>

#include "absl/status/status.h"
#include "backends/describe.h"
#include "backends/handle.h"
#include "base/api/errors.h"
#include "base/status_macros.h"

namespace acceld::backend::wgpu {
namespace {

// By the numbers of v1::ImageFormat.
constexpr auto kTextureFormats = std::to_array<uint32_t>({
    WGPUTextureFormat_Undefined,
    WGPUTextureFormat_R8Unorm,
    WGPUTextureFormat_RG8Unorm,
    WGPUTextureFormat_RGBA8Unorm,
    WGPUTextureFormat_R8Snorm,
    WGPUTextureFormat_RG8Snorm,
    WGPUTextureFormat_RGBA8Snorm,
    WGPUTextureFormat_R8Uint,
    WGPUTextureFormat_RG8Uint,
    WGPUTextureFormat_RGBA8Uint,
    WGPUTextureFormat_R8Sint,
    WGPUTextureFormat_RG8Sint,
    WGPUTextureFormat_RGBA8Sint,
    WGPUNativeTextureFormat_R16Unorm,
    WGPUNativeTextureFormat_Rg16Unorm,
    WGPUNativeTextureFormat_Rgba16Unorm,
    WGPUNativeTextureFormat_R16Snorm,
    WGPUNativeTextureFormat_Rg16Snorm,
    WGPUNativeTextureFormat_Rgba16Snorm,
    WGPUTextureFormat_R16Uint,
    WGPUTextureFormat_RG16Uint,
    WGPUTextureFormat_RGBA16Uint,
    WGPUTextureFormat_R16Sint,
    WGPUTextureFormat_RG16Sint,
    WGPUTextureFormat_RGBA16Sint,
    WGPUTextureFormat_R16Float,
    WGPUTextureFormat_RG16Float,
    WGPUTextureFormat_RGBA16Float,
    WGPUTextureFormat_R32Uint,
    WGPUTextureFormat_RG32Uint,
    WGPUTextureFormat_RGBA32Uint,
    WGPUTextureFormat_R32Sint,
    WGPUTextureFormat_RG32Sint,
    WGPUTextureFormat_RGBA32Sint,
    WGPUTextureFormat_R32Float,
    WGPUTextureFormat_RG32Float,
    WGPUTextureFormat_RGBA32Float,
    WGPUTextureFormat_RGBA8UnormSrgb,
    WGPUTextureFormat_BGRA8Unorm,
});
static_assert(kTextureFormats.size() == v1::ImageFormat_ARRAYSIZE);

// wgpu clears a level at its first use. It overlooks a copy to a later slice of a volume, and would
// clear what that wrote, so each level is used now.
absl::Status ClearVolume(const Context& context, WGPUTexture texture, const ImageShape& shape) {
  constexpr std::array<char, 16> kZeros{};
  const WGPUTexelCopyBufferLayout layout{0, shape.texel_bytes(), 1};
  const WGPUExtent3D one{1, 1, 1};
  for (uint32_t level = 0; level < shape.levels; ++level) {
    const WGPUTexelCopyTextureInfo start{texture, level, {}, WGPUTextureAspect_All};
    context.wgpuQueueWriteTexture(context.queue.get(), &start, kZeros.data(), shape.texel_bytes(),
                                  &layout, &one);
  }
  return TakeError();
}

}  // namespace

WGPUTextureFormat TextureFormatOf(v1::ImageFormat format) {
  return std::bit_cast<WGPUTextureFormat>(kTextureFormats[format]);
}

WGPUTextureViewDimension DimensionOf(v1::ImageKind kind) {
  constexpr std::array kDimensions = {
      WGPUTextureViewDimension_Undefined, WGPUTextureViewDimension_2D,
      WGPUTextureViewDimension_3D,        WGPUTextureViewDimension_2DArray,
      WGPUTextureViewDimension_Cube,      WGPUTextureViewDimension_CubeArray};
  return kDimensions[kind];
}

void DescribeImages(const v1::Device& below, std::span<const WGPUFeatureName> features,
                    const WGPULimits& limits, v1::Device& device) {
  const auto has = [&](WGPUFeatureName name) { return std::ranges::count(features, name) > 0; };
  if (!has(Standard(WGPUNativeFeature_TextureAdapterSpecificFormatFeatures))) return;
  AddImageFormats(device, [&](v1::ImageFormat format) -> ImageFormatUses {
    const auto info =
        std::ranges::find(below.image_formats(), format, &v1::ImageFormatInfo::format);
    const TexelFormat texel = TexelOf(format);
    if (info == below.image_formats().end() ||
        (texel.normalized && texel.bytes() == 2 * texel.channels &&
         !has(Standard(WGPUNativeFeature_TextureFormat16bitNorm)))) {
      return {};
    }
    const auto can = [&](v1::ImageUsage usage) {
      return std::ranges::count(info->usage(), usage) > 0;
    };
    // A pipeline's layout takes every texture of floats for one that can be filtered.
    const bool suits_layouts = texel.seen_as() != v1::ImageSlot::CHANNEL_FLOAT ||
                               (info->filterable() && (texel.number != v1::NUMBER_FORMAT_F32 ||
                                                       has(WGPUFeatureName_Float32Filterable)));
    return {can(v1::IMAGE_USAGE_STORAGE) &&
                (format != v1::IMAGE_FORMAT_BGRA8 || has(WGPUFeatureName_BGRA8UnormStorage)),
            can(v1::IMAGE_USAGE_SAMPLED) && suits_layouts, /*filterable=*/true};
  });
  v1::DeviceLimits& out = *device.mutable_limits();
  out.set_max_image_2d(limits.maxTextureDimension2D);
  out.set_max_image_3d(limits.maxTextureDimension3D);
  out.set_max_image_cube(std::min(limits.maxTextureDimension2D, below.limits().max_image_cube()));
  out.set_max_image_layers(limits.maxTextureArrayLayers);
}

absl::StatusOr<std::unique_ptr<Image>> WgpuImage::Create(const Context& context,
                                                         const ImageShape& shape) {
  WGPUTextureDescriptor descriptor{.usage = WGPUTextureUsage_CopySrc | WGPUTextureUsage_CopyDst,
                                   .dimension = shape.kind == v1::IMAGE_KIND_3D
                                                    ? WGPUTextureDimension_3D
                                                    : WGPUTextureDimension_2D,
                                   .size = std::bit_cast<WGPUExtent3D>(shape.size),
                                   .format = TextureFormatOf(shape.format),
                                   .mipLevelCount = shape.levels,
                                   .sampleCount = 1};
  if (shape.HasUsage(v1::IMAGE_USAGE_STORAGE)) descriptor.usage |= WGPUTextureUsage_StorageBinding;
  if (shape.HasUsage(v1::IMAGE_USAGE_SAMPLED)) descriptor.usage |= WGPUTextureUsage_TextureBinding;
  auto handle = Own(context.wgpuDeviceCreateTexture(context.device.get(), &descriptor),
                    context.wgpuTextureRelease);
  const absl::Status status = TakeError();
  if (absl::IsInvalidArgument(status)) return Unsupported(status.message());
  if (!status.ok()) return DriverOutOfMemory(shape.bytes(), 0);
  if (shape.kind == v1::IMAGE_KIND_3D) RETURN_IF_ERROR(ClearVolume(context, handle.get(), shape));
  return std::make_unique<WgpuImage>(shape, std::move(handle));
}

Owned<WGPUTextureView> CreateView(const Context& context, const ImageView& view) {
  const ImageShape& shape = *view.image->properties().image;
  const WGPUTextureViewDescriptor descriptor{
      .format = TextureFormatOf(shape.format),
      .dimension = DimensionOf(view.access.kind),
      .baseMipLevel = view.access.level,
      .mipLevelCount = view.access.levels,
      .arrayLayerCount = shape.kind == v1::IMAGE_KIND_3D ? 1 : shape.size[2],
      .aspect = WGPUTextureAspect_All};
  return Own(context.wgpuTextureCreateView(WgpuImage::Of(view.image), &descriptor),
             context.wgpuTextureViewRelease);
}

Owned<WGPUSampler> CreateSampler(const Context& context, const SamplerState& state) {
  const WGPUAddressMode mode = state.address == v1::Sampler::ADDRESS_REPEAT ? WGPUAddressMode_Repeat
                               : state.address == v1::Sampler::ADDRESS_MIRROR
                                   ? WGPUAddressMode_MirrorRepeat
                                   : WGPUAddressMode_ClampToEdge;
  const WGPUFilterMode filter = state.linear != 0 ? WGPUFilterMode_Linear : WGPUFilterMode_Nearest;
  const WGPUSamplerDescriptor descriptor{.addressModeU = mode,
                                         .addressModeV = mode,
                                         .addressModeW = mode,
                                         .magFilter = filter,
                                         .minFilter = filter,
                                         .mipmapFilter = state.linear_mips != 0
                                                             ? WGPUMipmapFilterMode_Linear
                                                             : WGPUMipmapFilterMode_Nearest,
                                         .lodMaxClamp = 32,
                                         .maxAnisotropy = 1};
  return Own(context.wgpuDeviceCreateSampler(context.device.get(), &descriptor),
             context.wgpuSamplerRelease);
}

}  // namespace acceld::backend::wgpu

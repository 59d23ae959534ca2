// Textures. Any thread may make one, or a view of one.
#pragma once

#include <memory>
#include <span>
#include <utility>

#include "absl/status/statusor.h"
#include "acceld/v1/device.pb.h"
#include "acceld/v1/image.pb.h"
#include "backends/backend.h"
#include "backends/images.h"
#include "backends/wgpu/api.h"
#include "base/api/images.h"

namespace acceld::backend::wgpu {

WGPUTextureFormat TextureFormatOf(v1::ImageFormat format);
WGPUTextureViewDimension DimensionOf(v1::ImageKind kind);
// Lists those formats of the Vulkan device `below` that wgpu has with these features.
void DescribeImages(const v1::Device& below, std::span<const WGPUFeatureName> features,
                    const WGPULimits& limits, v1::Device& device);

class WgpuImage final : public Image {
 public:
  static absl::StatusOr<std::unique_ptr<Image>> Create(const Context& context,
                                                       const ImageShape& shape);
  WgpuImage(const ImageShape& shape, Owned<WGPUTexture> handle)
      : Image(shape, 0, /*zeroed=*/true), handle_(std::move(handle)) {}

  static WGPUTexture Of(const Buffer* image) {
    return static_cast<const WgpuImage*>(image)->handle_.get();
  }

 private:
  const Owned<WGPUTexture> handle_;
};

// TakeError tells whether these two have failed.
Owned<WGPUTextureView> CreateView(const Context& context, const ImageView& view);
Owned<WGPUSampler> CreateSampler(const Context& context, const SamplerState& state);

}  // namespace acceld::backend::wgpu

#include "backends/wgpu/bind_groups.h"

#include <cstddef>

#include "acceld/v1/image.pb.h"
#include "backends/handle.h"
#include "backends/images.h"
#include "backends/shaders/reflection.h"
#include "backends/shaders/web.h"
#include "backends/wgpu/buffer.h"
#include "backends/wgpu/image.h"
#include "base/bytes.h"
#include "base/status_macros.h"

namespace acceld::backend::wgpu {
namespace {

WGPUStorageTextureAccess AccessOf(const v1::Binding& binding) {
  if (binding.read_only()) return WGPUStorageTextureAccess_ReadOnly;
  return binding.image().write_only() ? WGPUStorageTextureAccess_WriteOnly
                                      : WGPUStorageTextureAccess_ReadWrite;
}

WGPUBindGroupLayoutEntry LayoutEntryOf(const v1::Binding& binding) {
  WGPUBindGroupLayoutEntry entry{.binding = binding.binding(),
                                 .visibility = WGPUShaderStage_Compute};
  const v1::ImageSlot& image = binding.image();
  if (IsBuffer(binding)) {
    entry.buffer.type = binding.type() == v1::Binding::TYPE_UNIFORM ? WGPUBufferBindingType_Uniform
                        : binding.read_only() ? WGPUBufferBindingType_ReadOnlyStorage
                                              : WGPUBufferBindingType_Storage;
    // With the size, wgpu finds now what it would otherwise find in the middle of a queue's work.
    entry.buffer.minBindingSize = binding.min_bytes();
  } else if (binding.type() == v1::Binding::TYPE_SAMPLER) {
    entry.sampler.type = WGPUSamplerBindingType_Filtering;
  } else if (IsStorageImage(binding)) {
    entry.storageTexture = {nullptr, AccessOf(binding), TextureFormatOf(image.format()),
                            DimensionOf(image.kind())};
  } else {
    entry.texture.viewDimension = DimensionOf(image.kind());
    entry.texture.sampleType =
        image.channel() == v1::ImageSlot::CHANNEL_SIGNED     ? WGPUTextureSampleType_Sint
        : image.channel() == v1::ImageSlot::CHANNEL_UNSIGNED ? WGPUTextureSampleType_Uint
                                                             : WGPUTextureSampleType_Float;
  }
  return entry;
}

}  // namespace

absl::StatusOr<std::vector<Owned<WGPUBindGroupLayout>>> CreateGroupLayouts(
    const Context& context, const v1::Kernel& kernel) {
  std::vector<std::vector<WGPUBindGroupLayoutEntry>> entries;
  for (const v1::Binding& binding : kernel.bindings()) {
    // Its C API cannot raise the limit on those from 0.
    if (binding.has_array_index())
      return shaders::CannotBind(binding.name(), "part of an array, which wgpu does not allow");
    if (IsStorageImage(binding) && binding.image().format() == v1::IMAGE_FORMAT_UNSPECIFIED)
      return shaders::CannotBind(binding.name(),
                                 "a storage image without a format, which wgpu needs");
    entries.resize(binding.set() + 1);
    entries.back().push_back(LayoutEntryOf(binding));
    if (!binding.image().combined()) continue;
    entries.back().push_back({.binding = binding.binding() + shaders::kSplitSamplerOffset,
                              .visibility = WGPUShaderStage_Compute,
                              .sampler = {.type = WGPUSamplerBindingType_Filtering}});
  }
  std::vector<Owned<WGPUBindGroupLayout>> groups;
  for (const auto& group : entries) {
    const WGPUBindGroupLayoutDescriptor descriptor{.entryCount = group.size(),
                                                   .entries = group.data()};
    groups.push_back(Own(context.wgpuDeviceCreateBindGroupLayout(context.device.get(), &descriptor),
                         context.wgpuBindGroupLayoutRelease));
  }
  return groups;
}

WGPUSampler GroupMaker::SamplerFor(const SamplerState& state) {
  Owned<WGPUSampler>& sampler = samplers_[state];
  if (sampler == nullptr) sampler = CreateSampler(context_, state);
  return sampler.get();
}

absl::StatusOr<Owned<WGPUBindGroup>> GroupMaker::Create(const Dispatch& dispatch, uint32_t set,
                                                        WGPUBindGroupLayout layout) {
  std::vector<WGPUBindGroupEntry> entries;
  std::vector<Owned<WGPUTextureView>> views;
  for (size_t i = 0; i < dispatch.bindings.size(); ++i) {
    const v1::Binding& binding = dispatch.layout().bindings(static_cast<int>(i));
    if (binding.set() != set) continue;
    uint32_t number = binding.binding();
    if (IsBuffer(binding)) {
      const auto& [buffer, offset, size] = dispatch.bindings[i];
      entries.push_back({nullptr, number, WgpuBuffer::Of(buffer), offset, RoundUp(size, 4)});
      continue;
    }
    const ImageView& view = dispatch.images[i];
    if (binding.has_image()) {
      entries.push_back(
          {.binding = number, .textureView = views.emplace_back(CreateView(context_, view)).get()});
      number += shaders::kSplitSamplerOffset;
    }
    if (!binding.has_image() || binding.image().combined())
      entries.push_back({.binding = number, .sampler = SamplerFor(view.access.sampler)});
  }
  RETURN_IF_ERROR(TakeError());
  const WGPUBindGroupDescriptor descriptor{nullptr, {}, layout, entries.size(), entries.data()};
  auto group = Own(context_.wgpuDeviceCreateBindGroup(context_.device.get(), &descriptor),
                   context_.wgpuBindGroupRelease);
  RETURN_IF_ERROR(TakeError());
  return group;
}

}  // namespace acceld::backend::wgpu

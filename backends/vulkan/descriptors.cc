#include "backends/vulkan/descriptors.h"

#include <algorithm>
#include <array>
#include <cstddef>
#include <utility>

#include "acceld/v1/image.pb.h"
#include "acceld/v1/program.pb.h"
#include "backends/images.h"
#include "backends/vulkan/api.h"
#include "backends/vulkan/memory.h"
#include "backends/vulkan/requirements.h"
#include "base/status_macros.h"

namespace acceld::backend::vulkan {
namespace {

// Of sets, and of descriptors of each type.
constexpr uint32_t kPoolCapacity = 4 * kMaxBindings;

}  // namespace

absl::StatusOr<std::span<const VkDescriptorSet>> DescriptorArena::Write(const Dispatch& dispatch,
                                                                        const Pipeline& pipeline) {
  const std::span<const Range> ranges = dispatch.bindings;
  const uint32_t cost = std::max(ranges.size(), pipeline.set_layouts.size());
  if (cost > room_) RETURN_IF_ERROR(TakeFreshPool());
  room_ -= cost;
  sets_.resize(pipeline.set_layouts.size());
  const VkDescriptorSetAllocateInfo info{.sType = VK_STRUCTURE_TYPE_DESCRIPTOR_SET_ALLOCATE_INFO,
                                         .descriptorPool = current_.get(),
                                         .descriptorSetCount = static_cast<uint32_t>(sets_.size()),
                                         .pSetLayouts = pipeline.set_layouts.data()};
  RETURN_IF_ERROR(Check(context_.vkAllocateDescriptorSets(context_.device, &info, sets_.data()),
                        "vkAllocateDescriptorSets"));
  buffers_.resize(ranges.size());
  images_.resize(dispatch.images.size());
  writes_.resize(ranges.size());
  for (size_t i = 0; i < ranges.size(); ++i) {
    const v1::Binding& binding = dispatch.layout().bindings(static_cast<int>(i));
    writes_[i] = {.sType = VK_STRUCTURE_TYPE_WRITE_DESCRIPTOR_SET,
                  .dstSet = sets_[binding.set()],
                  .dstBinding = binding.binding(),
                  .dstArrayElement = binding.array_index(),
                  .descriptorCount = 1,
                  .descriptorType = DescriptorType(binding)};
    if (IsBuffer(binding)) {
      const Range range = ranges[i].size > 0 ? ranges[i] : Range{supplies_.placeholder.get(), 0, 1};
      buffers_[i] = {VulkanBuffer::HandleOf(range.buffer), range.offset, range.size};
      writes_[i].pBufferInfo = &buffers_[i];
    } else {
      ASSIGN_OR_RETURN(images_[i], Describe(dispatch.images[i]));
      writes_[i].pImageInfo = &images_[i];
    }
  }
  context_.vkUpdateDescriptorSets(context_.device, writes_.size(), writes_.data(), 0, nullptr);
  return sets_;
}

absl::StatusOr<VkDescriptorImageInfo> DescriptorArena::Describe(const ImageView& view) {
  VkDescriptorImageInfo info{.imageLayout = VK_IMAGE_LAYOUT_GENERAL};
  if (view.image != nullptr) {
    ASSIGN_OR_RETURN(info.imageView, VulkanImage::Of(view.image).View(view.access));
  }
  if (view.access.sampler.address != v1::Sampler::ADDRESS_UNSPECIFIED) {
    ASSIGN_OR_RETURN(info.sampler, supplies_.samplers.For(view));
  }
  return info;
}

absl::Status DescriptorArena::TakeFreshPool() {
  if (spare_.empty()) {
    const std::array<VkDescriptorPoolSize, 6> sizes = {{
        {VK_DESCRIPTOR_TYPE_STORAGE_BUFFER, kPoolCapacity},
        {VK_DESCRIPTOR_TYPE_UNIFORM_BUFFER, kPoolCapacity},
        {VK_DESCRIPTOR_TYPE_STORAGE_IMAGE, kPoolCapacity},
        {VK_DESCRIPTOR_TYPE_SAMPLED_IMAGE, kPoolCapacity},
        {VK_DESCRIPTOR_TYPE_COMBINED_IMAGE_SAMPLER, kPoolCapacity},
        {VK_DESCRIPTOR_TYPE_SAMPLER, kPoolCapacity},
    }};
    const VkDescriptorPoolCreateInfo info{.sType = VK_STRUCTURE_TYPE_DESCRIPTOR_POOL_CREATE_INFO,
                                          .maxSets = kPoolCapacity,
                                          .poolSizeCount = sizes.size(),
                                          .pPoolSizes = sizes.data()};
    ASSIGN_OR_RETURN(auto pool, ACCELD_VULKAN_MAKE(context_, DescriptorPool, info));
    spare_.push_back(std::move(pool));
  }
  if (current_.get() != VK_NULL_HANDLE) full_.push_back({std::move(current_)});
  current_ = std::move(spare_.back());
  spare_.pop_back();
  room_ = kPoolCapacity;
  return absl::OkStatus();
}

void DescriptorArena::Submitted(uint64_t value) {
  for (auto pool = full_.rbegin(); pool != full_.rend() && pool->last_use > value; ++pool) {
    pool->last_use = value;
  }
}

void DescriptorArena::Retire(uint64_t completed) {
  for (; !full_.empty() && full_.front().last_use <= completed; full_.pop_front()) {
    context_.vkResetDescriptorPool(context_.device, full_.front().pool.get(), 0);
    spare_.push_back(std::move(full_.front().pool));
  }
}

}  // namespace acceld::backend::vulkan

#include "backends/vulkan/descriptors.h"

#include <algorithm>
#include <array>
#include <cstddef>
#include <utility>

#include "backends/vulkan/api.h"
#include "backends/vulkan/memory.h"
#include "backends/vulkan/requirements.h"
#include "base/status_macros.h"

namespace acceld::backend::vulkan {
namespace {

// Of sets, and of descriptors of each type.
constexpr uint32_t kPoolCapacity = 4 * kMaxBindings;

}  // namespace

absl::StatusOr<std::span<const VkDescriptorSet>> DescriptorArena::Write(
    const v1::Kernel& kernel, const Pipeline& pipeline, std::span<const Range> ranges) {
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
  writes_.resize(ranges.size());
  for (size_t i = 0; i < ranges.size(); ++i) {
    const Range range = ranges[i].size > 0 ? ranges[i] : Range{&placeholder_, 0, 1};
    const v1::Binding& binding = kernel.bindings(static_cast<int>(i));
    buffers_[i] = {VulkanBuffer::HandleOf(range.buffer), range.offset, range.size};
    writes_[i] = {.sType = VK_STRUCTURE_TYPE_WRITE_DESCRIPTOR_SET,
                  .dstSet = sets_[binding.set()],
                  .dstBinding = binding.binding(),
                  .descriptorCount = 1,
                  .descriptorType = DescriptorType(binding),
                  .pBufferInfo = &buffers_[i]};
  }
  context_.vkUpdateDescriptorSets(context_.device, writes_.size(), writes_.data(), 0, nullptr);
  return sets_;
}

absl::Status DescriptorArena::TakeFreshPool() {
  if (spare_.empty()) {
    const std::array<VkDescriptorPoolSize, 2> sizes = {{
        {VK_DESCRIPTOR_TYPE_STORAGE_BUFFER, kPoolCapacity},
        {VK_DESCRIPTOR_TYPE_UNIFORM_BUFFER, kPoolCapacity},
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

// Descriptor sets for one queue's dispatches, from pools that are reset whole.
#pragma once

#include <cstdint>
#include <deque>
#include <memory>
#include <span>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "backends/backend.h"
#include "backends/vulkan/context.h"
#include "backends/vulkan/image.h"
#include "backends/vulkan/program.h"

namespace acceld::backend::vulkan {

// What all of a device's descriptors share.
struct DescriptorSupplies {
  // It stands in for an empty range, which Vulkan cannot bind.
  std::unique_ptr<Buffer> placeholder;
  Samplers samplers;
};

class DescriptorArena {
 public:
  DescriptorArena(const Context& context, DescriptorSupplies& supplies)
      : context_(context), supplies_(supplies) {}

  // Sets that hold its bindings. The span lasts until the next call.
  absl::StatusOr<std::span<const VkDescriptorSet>> Write(const Dispatch& dispatch,
                                                         const Pipeline& pipeline);
  // The sets written so far are in use until the queue reaches `value`.
  void Submitted(uint64_t value);
  void Retire(uint64_t completed);

 private:
  struct FullPool {
    Owned<VkDescriptorPool> pool;
    uint64_t last_use = UINT64_MAX;
  };

  absl::Status TakeFreshPool();
  absl::StatusOr<VkDescriptorImageInfo> Describe(const ImageView& view);

  const Context& context_;
  DescriptorSupplies& supplies_;
  Owned<VkDescriptorPool> current_;
  uint32_t room_ = 0;
  std::deque<FullPool> full_;
  std::vector<Owned<VkDescriptorPool>> spare_;

  std::vector<VkDescriptorSet> sets_;
  std::vector<VkDescriptorBufferInfo> buffers_;
  std::vector<VkDescriptorImageInfo> images_;
  std::vector<VkWriteDescriptorSet> writes_;
};

}  // namespace acceld::backend::vulkan

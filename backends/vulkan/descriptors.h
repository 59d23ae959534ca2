// Descriptor sets for one queue's dispatches, from pools that are reset whole.
#pragma once

#include <cstdint>
#include <deque>
#include <span>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "acceld/v1/program.pb.h"
#include "backends/backend.h"
#include "backends/vulkan/context.h"
#include "backends/vulkan/program.h"

namespace acceld::backend::vulkan {

class DescriptorArena {
 public:
  // `placeholder` stands in for an empty range, which Vulkan cannot bind.
  DescriptorArena(const Context& context, const Buffer& placeholder)
      : context_(context), placeholder_(placeholder) {}

  // Sets that hold `ranges`. The span lasts until the next call.
  absl::StatusOr<std::span<const VkDescriptorSet>> Write(const v1::Kernel& kernel,
                                                         const Pipeline& pipeline,
                                                         std::span<const Range> ranges);
  // The sets written so far are in use until the queue reaches `value`.
  void Submitted(uint64_t value);
  void Retire(uint64_t completed);

 private:
  struct FullPool {
    Owned<VkDescriptorPool> pool;
    uint64_t last_use = UINT64_MAX;
  };

  absl::Status TakeFreshPool();

  const Context& context_;
  const Buffer& placeholder_;
  Owned<VkDescriptorPool> current_;
  uint32_t room_ = 0;
  std::deque<FullPool> full_;
  std::vector<Owned<VkDescriptorPool>> spare_;

  std::vector<VkDescriptorSet> sets_;
  std::vector<VkDescriptorBufferInfo> buffers_;
  std::vector<VkWriteDescriptorSet> writes_;
};

}  // namespace acceld::backend::vulkan

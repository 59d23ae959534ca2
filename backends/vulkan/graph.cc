#include "backends/vulkan/graph.h"

#include <cstddef>

#include "absl/status/status.h"
#include "backends/vulkan/api.h"
#include "backends/vulkan/queue.h"
#include "backends/vulkan/recorder.h"
#include "base/status_macros.h"

namespace acceld::backend::vulkan {
namespace {

class VulkanGraph final : public Graph {
 public:
  VulkanGraph(const Context& context, DescriptorSupplies& supplies)
      : context_(context), recorder_(context, supplies) {}

  absl::Status Record(std::span<const Command> commands) {
    const VkCommandPoolCreateInfo pool{.sType = VK_STRUCTURE_TYPE_COMMAND_POOL_CREATE_INFO,
                                       .queueFamilyIndex = context_.adapter.queue_family};
    ASSIGN_OR_RETURN(pool_, ACCELD_VULKAN_MAKE(context_, CommandPool, pool));
    const VkCommandBufferAllocateInfo info{.sType = VK_STRUCTURE_TYPE_COMMAND_BUFFER_ALLOCATE_INFO,
                                           .commandPool = pool_.get(),
                                           .level = VK_COMMAND_BUFFER_LEVEL_SECONDARY,
                                           .commandBufferCount = 1};
    RETURN_IF_ERROR(Check(context_.vkAllocateCommandBuffers(context_.device, &info, &commands_),
                          "vkAllocateCommandBuffers"));
    const VkCommandBufferInheritanceInfo nothing{VK_STRUCTURE_TYPE_COMMAND_BUFFER_INHERITANCE_INFO};
    const VkCommandBufferBeginInfo begin{.sType = VK_STRUCTURE_TYPE_COMMAND_BUFFER_BEGIN_INFO,
                                         .flags = VK_COMMAND_BUFFER_USAGE_SIMULTANEOUS_USE_BIT,
                                         .pInheritanceInfo = &nothing};
    RETURN_IF_ERROR(
        Check(context_.vkBeginCommandBuffer(commands_, &begin), "vkBeginCommandBuffer"));
    recorder_.Begin(commands_);
    for (const Command& command : commands) RETURN_IF_ERROR(recorder_.Record(command));
    return Check(context_.vkEndCommandBuffer(commands_), "vkEndCommandBuffer");
  }

  absl::Status EnqueueOn(Queue& queue) override {
    return static_cast<VulkanQueue&>(queue).EnqueueRecorded(commands_);
  }

  // A command buffer cannot be edited, and recording it again is all that the caller will do.
  bool Replace(size_t, const Command&) override { return false; }

 private:
  const Context& context_;
  Recorder recorder_;
  Owned<VkCommandPool> pool_;
  VkCommandBuffer commands_ = VK_NULL_HANDLE;
};

}  // namespace

std::unique_ptr<Graph> RecordGraph(const Context& context, DescriptorSupplies& supplies,
                                   std::span<const Command> commands) {
  auto graph = std::make_unique<VulkanGraph>(context, supplies);
  if (!graph->Record(commands).ok()) return nullptr;
  return graph;
}

}  // namespace acceld::backend::vulkan

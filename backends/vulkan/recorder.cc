#include "backends/vulkan/recorder.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <variant>

#include "acceld/v1/program.pb.h"
#include "backends/vulkan/memory.h"
#include "base/status_macros.h"

namespace acceld::backend::vulkan {
namespace {

// As a barrier's source, these include the earlier stage that reads an indirect grid.
constexpr VkPipelineStageFlags kWorkStages =
    VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT | VK_PIPELINE_STAGE_TRANSFER_BIT;
constexpr VkAccessFlags kWrites = VK_ACCESS_SHADER_WRITE_BIT | VK_ACCESS_TRANSFER_WRITE_BIT;
constexpr VkAccessFlags kReads =
    VK_ACCESS_SHADER_READ_BIT | VK_ACCESS_UNIFORM_READ_BIT | VK_ACCESS_TRANSFER_READ_BIT;

}  // namespace

void Recorder::Barrier(VkPipelineStageFlags stages, VkAccessFlags access) {
  const VkMemoryBarrier barrier{
      .sType = VK_STRUCTURE_TYPE_MEMORY_BARRIER, .srcAccessMask = kWrites, .dstAccessMask = access};
  context_.vkCmdPipelineBarrier(commands_, kWorkStages, stages, 0, 1, &barrier, 0, nullptr, 0,
                                nullptr);
}

absl::Status Recorder::Record(const Command& command) {
  // Without this, commands on one Vulkan queue overlap, even across submissions.
  Barrier(kWorkStages, kReads | kWrites);
  return std::visit([this](const auto& kind) { return Add(kind); }, command);
}

absl::Status Recorder::Add(const Copy& copy) {
  const auto hand_over = [&](uint32_t from, uint32_t to) {
    for (const Buffer* buffer : {copy.source.buffer, copy.target}) {
      if (!VulkanBuffer::IsExported(buffer)) continue;
      const VkBufferMemoryBarrier barrier{.sType = VK_STRUCTURE_TYPE_BUFFER_MEMORY_BARRIER,
                                          .srcAccessMask = kWrites,
                                          .dstAccessMask = kReads | kWrites,
                                          .srcQueueFamilyIndex = from,
                                          .dstQueueFamilyIndex = to,
                                          .buffer = VulkanBuffer::HandleOf(buffer),
                                          .size = VK_WHOLE_SIZE};
      context_.vkCmdPipelineBarrier(commands_, kWorkStages, kWorkStages, 0, 0, nullptr, 1, &barrier,
                                    0, nullptr);
    }
  };
  hand_over(VK_QUEUE_FAMILY_EXTERNAL, context_.adapter.queue_family);
  const VkBufferCopy region{copy.source.offset, copy.target_offset, copy.source.size};
  context_.vkCmdCopyBuffer(commands_, VulkanBuffer::HandleOf(copy.source.buffer),
                           VulkanBuffer::HandleOf(copy.target), 1, &region);
  hand_over(context_.adapter.queue_family, VK_QUEUE_FAMILY_EXTERNAL);
  return absl::OkStatus();
}

absl::Status Recorder::Add(const StridedCopy& copy) {
  constexpr size_t kRegionsAtOnce = 1024;
  std::vector<VkBufferCopy> regions;
  const auto record = [&] {
    context_.vkCmdCopyBuffer(commands_, VulkanBuffer::HandleOf(copy.source.buffer),
                             VulkanBuffer::HandleOf(copy.target.buffer), regions.size(),
                             regions.data());
    regions.clear();
  };
  copy.shape.ForEachRow([&](uint64_t from, uint64_t to) {
    if (regions.size() == kRegionsAtOnce) record();
    regions.push_back({copy.source.offset + from, copy.target.offset + to, copy.shape.row_bytes});
  });
  record();
  return absl::OkStatus();
}

absl::Status Recorder::Add(const Fill& fill) {
  context_.vkCmdFillBuffer(commands_, VulkanBuffer::HandleOf(fill.range.buffer), fill.range.offset,
                           fill.range.size, fill.pattern);
  return absl::OkStatus();
}

absl::Status Recorder::Add(const Dispatch& dispatch) {
  const auto& program = *static_cast<const VulkanProgram*>(dispatch.program);
  const Pipeline& pipeline = program.pipeline(dispatch.kernel);
  const bool same_pipeline = &pipeline == bound_pipeline_;
  if (!dispatch.bindings.empty() &&
      !(same_pipeline && std::ranges::equal(dispatch.bindings, bound_ranges_))) {
    const v1::Kernel& kernel = program.description().kernels(static_cast<int>(dispatch.kernel));
    ASSIGN_OR_RETURN(const auto sets, descriptors_.Write(kernel, pipeline, dispatch.bindings));
    context_.vkCmdBindDescriptorSets(commands_, VK_PIPELINE_BIND_POINT_COMPUTE,
                                     pipeline.layout.get(), 0, sets.size(), sets.data(), 0,
                                     nullptr);
    bound_ranges_.assign(dispatch.bindings.begin(), dispatch.bindings.end());
  }
  if (!same_pipeline) {
    context_.vkCmdBindPipeline(commands_, VK_PIPELINE_BIND_POINT_COMPUTE, pipeline.pipeline.get());
    bound_pipeline_ = &pipeline;
  }
  if (!dispatch.parameters.empty()) {
    context_.vkCmdPushConstants(commands_, pipeline.layout.get(), VK_SHADER_STAGE_COMPUTE_BIT, 0,
                                dispatch.parameters.size(), dispatch.parameters.data());
  }
  if (const Range& counts = dispatch.indirect_grid; counts.buffer != nullptr) {
    // Only here: waiting at this stage keeps the GPU from fetching the commands that follow.
    Barrier(VK_PIPELINE_STAGE_DRAW_INDIRECT_BIT, VK_ACCESS_INDIRECT_COMMAND_READ_BIT);
    context_.vkCmdDispatchIndirect(commands_, VulkanBuffer::HandleOf(counts.buffer), counts.offset);
  } else {
    context_.vkCmdDispatch(commands_, dispatch.grid[0], dispatch.grid[1], dispatch.grid[2]);
  }
  return absl::OkStatus();
}

}  // namespace acceld::backend::vulkan

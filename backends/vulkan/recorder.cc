#include "backends/vulkan/recorder.h"

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <variant>

#include "acceld/v1/image.pb.h"
#include "backends/vulkan/image.h"
#include "backends/vulkan/memory.h"
#include "base/api/extent.h"
#include "base/status_macros.h"

namespace acceld::backend::vulkan {
namespace {

// As a barrier's source, these include the earlier stage that reads an indirect grid.
constexpr VkPipelineStageFlags kWorkStages =
    VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT | VK_PIPELINE_STAGE_TRANSFER_BIT;
constexpr VkAccessFlags kWrites = VK_ACCESS_SHADER_WRITE_BIT | VK_ACCESS_TRANSFER_WRITE_BIT;
constexpr VkAccessFlags kReads =
    VK_ACCESS_SHADER_READ_BIT | VK_ACCESS_UNIFORM_READ_BIT | VK_ACCESS_TRANSFER_READ_BIT;

void ForEachBuffer(const Copy& copy, const auto& use) {
  use(copy.source.buffer);
  use(copy.target);
}
void ForEachBuffer(const StridedCopy& copy, const auto& use) {
  use(copy.source.buffer);
  use(copy.target.buffer);
}
void ForEachBuffer(const Fill& fill, const auto& use) { use(fill.range.buffer); }
// Some are null.
void ForEachBuffer(const Dispatch& dispatch, const auto& use) {
  for (const Range& range : dispatch.bindings) use(range.buffer);
  for (const ImageView& view : dispatch.images) use(view.image);
  use(dispatch.indirect_grid.buffer);
}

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
  const auto add = [this](const auto& kind) {
    ForEachBuffer(kind, [this](const Buffer* buffer) { Take(buffer); });
    return Add(kind);
  };
  const absl::Status added = std::visit(add, command);
  GiveBack();
  return added;
}

void Recorder::Take(const Buffer* buffer) {
  if (buffer == nullptr) return;
  const bool is_shared = buffer->properties().image != nullptr ? VulkanImage::Of(buffer).is_shared()
                                                               : VulkanBuffer::IsExported(buffer);
  if (!is_shared || std::ranges::count(taken_, buffer) > 0) return;
  HandOver(*buffer, /*take=*/true);
  taken_.push_back(buffer);
}

void Recorder::GiveBack() {
  for (const Buffer* buffer : taken_) HandOver(*buffer, /*take=*/false);
  taken_.clear();
}

void Recorder::HandOver(const Buffer& buffer, bool take) {
  const uint32_t ours = context_.adapter.queue_family;
  const uint32_t from = take ? VK_QUEUE_FAMILY_EXTERNAL : ours;
  const uint32_t to = take ? ours : VK_QUEUE_FAMILY_EXTERNAL;
  if (buffer.properties().image != nullptr)
    return Transition(VulkanImage::Of(&buffer), VK_IMAGE_LAYOUT_GENERAL, from, to);
  const VkBufferMemoryBarrier barrier{.sType = VK_STRUCTURE_TYPE_BUFFER_MEMORY_BARRIER,
                                      .srcAccessMask = kWrites,
                                      .dstAccessMask = kReads | kWrites,
                                      .srcQueueFamilyIndex = from,
                                      .dstQueueFamilyIndex = to,
                                      .buffer = VulkanBuffer::HandleOf(&buffer),
                                      .size = VK_WHOLE_SIZE};
  context_.vkCmdPipelineBarrier(commands_, kWorkStages, kWorkStages, 0, 0, nullptr, 1, &barrier, 0,
                                nullptr);
}

void Recorder::Transition(const VulkanImage& image, VkImageLayout layout, uint32_t from,
                          uint32_t to) {
  const VkImageMemoryBarrier barrier{
      .sType = VK_STRUCTURE_TYPE_IMAGE_MEMORY_BARRIER,
      .srcAccessMask = kWrites,
      .dstAccessMask = kReads | kWrites,
      .oldLayout = layout,
      .newLayout = VK_IMAGE_LAYOUT_GENERAL,
      .srcQueueFamilyIndex = from,
      .dstQueueFamilyIndex = to,
      .image = image.handle(),
      .subresourceRange = {VK_IMAGE_ASPECT_COLOR_BIT, 0, VK_REMAINING_MIP_LEVELS, 0,
                           VK_REMAINING_ARRAY_LAYERS}};
  context_.vkCmdPipelineBarrier(commands_, kWorkStages, kWorkStages, 0, 0, nullptr, 0, nullptr, 1,
                                &barrier);
}

void Recorder::Record(const ImageTransfer& transfer) {
  Barrier(kWorkStages, kReads | kWrites);
  const VulkanImage& image = VulkanImage::Of(transfer.image);
  if (image.TakeFirstUse()) {
    Transition(image, VK_IMAGE_LAYOUT_UNDEFINED, VK_QUEUE_FAMILY_IGNORED, VK_QUEUE_FAMILY_IGNORED);
    // No other program has had it yet.
    if (image.is_shared()) taken_.push_back(&image);
  }
  Take(&image);
  const auto& [level, origin, size] = transfer.box;
  const bool is_3d = image.shape().kind == v1::IMAGE_KIND_3D;
  const VkBufferImageCopy region{
      .bufferOffset = transfer.bytes.offset,
      .imageSubresource = {VK_IMAGE_ASPECT_COLOR_BIT, level, is_3d ? 0 : origin[2],
                           is_3d ? 1 : size[2]},
      .imageOffset = std::bit_cast<VkOffset3D>(Extent{origin[0], origin[1], is_3d ? origin[2] : 0}),
      .imageExtent = {size[0], size[1], is_3d ? size[2] : 1}};
  VkBuffer bytes = VulkanBuffer::HandleOf(transfer.bytes.buffer);
  Take(transfer.bytes.buffer);
  if (transfer.to_image) {
    context_.vkCmdCopyBufferToImage(commands_, bytes, image.handle(), VK_IMAGE_LAYOUT_GENERAL, 1,
                                    &region);
  } else {
    context_.vkCmdCopyImageToBuffer(commands_, image.handle(), VK_IMAGE_LAYOUT_GENERAL, bytes, 1,
                                    &region);
  }
  GiveBack();
}

absl::Status Recorder::Add(const Copy& copy) {
  const VkBufferCopy region{copy.source.offset, copy.target_offset, copy.source.size};
  context_.vkCmdCopyBuffer(commands_, VulkanBuffer::HandleOf(copy.source.buffer),
                           VulkanBuffer::HandleOf(copy.target), 1, &region);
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
      !(same_pipeline && std::ranges::equal(dispatch.bindings, bound_ranges_) &&
        std::ranges::equal(dispatch.images, bound_images_))) {
    ASSIGN_OR_RETURN(const auto sets, descriptors_.Write(dispatch, pipeline));
    context_.vkCmdBindDescriptorSets(commands_, VK_PIPELINE_BIND_POINT_COMPUTE,
                                     pipeline.layout.get(), 0, sets.size(), sets.data(), 0,
                                     nullptr);
    bound_ranges_.assign(dispatch.bindings.begin(), dispatch.bindings.end());
    bound_images_.assign(dispatch.images.begin(), dispatch.images.end());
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

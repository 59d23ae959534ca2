// Writes commands into a command buffer, with the barriers that keep them in order.
#pragma once

#include <cstdint>
#include <vector>

#include "absl/status/status.h"
#include "backends/backend.h"
#include "backends/images.h"
#include "backends/vulkan/context.h"
#include "backends/vulkan/descriptors.h"
#include "backends/vulkan/image.h"
#include "backends/vulkan/program.h"

namespace acceld::backend::vulkan {

class Recorder {
 public:
  Recorder(const Context& context, DescriptorSupplies& supplies)
      : context_(context), descriptors_(context, supplies) {}

  // Turns to `commands`, which is recording and has nothing bound.
  void Begin(VkCommandBuffer commands) {
    commands_ = commands;
    bound_pipeline_ = nullptr;
  }
  absl::Status Record(const Command& command);
  void Record(const ImageTransfer& transfer);
  // Makes all earlier writes visible to `access` in `stages`.
  void Barrier(VkPipelineStageFlags stages, VkAccessFlags access);

  // The sets that the recorded dispatches use.
  DescriptorArena& descriptors() { return descriptors_; }

 private:
  // If another process uses `buffer` too, takes it from that one until GiveBack.
  void Take(const Buffer* buffer);
  void GiveBack();
  void HandOver(const Buffer& buffer, bool take);
  // To the general layout, and between those queue families.
  void Transition(const VulkanImage& image, VkImageLayout layout, uint32_t from, uint32_t to);
  absl::Status Add(const Copy& copy);
  absl::Status Add(const StridedCopy& copy);
  absl::Status Add(const Fill& fill);
  absl::Status Add(const Dispatch& dispatch);

  const Context& context_;
  DescriptorArena descriptors_;
  VkCommandBuffer commands_ = VK_NULL_HANDLE;
  // What is bound, to skip binding it again.
  const Pipeline* bound_pipeline_ = nullptr;
  std::vector<Range> bound_ranges_;
  std::vector<ImageView> bound_images_;
  std::vector<const Buffer*> taken_;
};

}  // namespace acceld::backend::vulkan

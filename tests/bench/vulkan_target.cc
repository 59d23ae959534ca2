// Plain Vulkan, as a careful program would have it: one descriptor set that is written once, the
// narrowest barriers between dispatches, and a polled timeline. Only its set-up borrows from the
// backend.
#include <algorithm>
#include <array>
#include <cstdint>
#include <cstring>
#include <memory>
#include <span>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "acceld/v1/device.pb.h"
#include "acceld/v1/image.pb.h"
#include "acceld/v1/program.pb.h"
#include "backends/backend.h"
#include "backends/images.h"
#include "backends/shaders/compiler.h"
#include "backends/vulkan/adapter.h"
#include "backends/vulkan/api.h"
#include "backends/vulkan/context.h"
#include "backends/vulkan/descriptors.h"
#include "backends/vulkan/image.h"
#include "backends/vulkan/memory.h"
#include "backends/vulkan/program.h"
#include "base/api/images.h"
#include "base/status_macros.h"
#include "tests/bench/setup.h"
#include "tests/bench/target.h"

namespace acceld::bench {
namespace {

namespace vk = backend::vulkan;

class NativeVulkan final : public BenchmarkTarget, public PictureTarget {
 public:
  absl::Status Start(const Setup& setup) {
    ASSIGN_OR_RETURN(const uint32_t index, IndexOf(setup.device));
    ASSIGN_OR_RETURN(instance_, vk::Instance::Create(/*validate=*/false));
    ASSIGN_OR_RETURN(adapters_, vk::Adapter::List(*instance_));
    ASSIGN_OR_RETURN(vk_, vk::Context::Create(*instance_, *adapters_.at(index)));
    ASSIGN_OR_RETURN(allocator_, vk::Allocator::Create(*vk_));
    ASSIGN_OR_RETURN(const v1::ProgramSource source, CounterSource(setup.device));
    ASSIGN_OR_RETURN(program_, vk::VulkanProgram::Load(*vk_, source, setup.binary));
    ASSIGN_OR_RETURN(counter_,
                     allocator_->Allocate(sizeof(uint32_t), v1::MEMORY_TYPE_DEVICE_LOCAL));
    ASSIGN_OR_RETURN(result_, allocator_->Allocate(sizeof(uint32_t), v1::MEMORY_TYPE_HOST_CACHED));
    const backend::Range binding{counter_.get(), 0, sizeof(uint32_t)};
    supplies_ = std::make_unique<vk::DescriptorSupplies>(nullptr, vk::Samplers(*vk_));
    descriptors_ = std::make_unique<vk::DescriptorArena>(*vk_, *supplies_);
    ASSIGN_OR_RETURN(
        sets_,
        descriptors_->Write({.program = program_.get(), .bindings = {&binding, 1}}, pipeline()));

    const VkSemaphoreTypeCreateInfo type{.sType = VK_STRUCTURE_TYPE_SEMAPHORE_TYPE_CREATE_INFO,
                                         .semaphoreType = VK_SEMAPHORE_TYPE_TIMELINE};
    const VkSemaphoreCreateInfo semaphore{VK_STRUCTURE_TYPE_SEMAPHORE_CREATE_INFO, &type};
    ASSIGN_OR_RETURN(timeline_, ACCELD_VULKAN_MAKE(*vk_, Semaphore, semaphore));
    const VkCommandPoolCreateInfo pool{VK_STRUCTURE_TYPE_COMMAND_POOL_CREATE_INFO, nullptr,
                                       VK_COMMAND_POOL_CREATE_RESET_COMMAND_BUFFER_BIT,
                                       vk_->adapter.queue_family};
    ASSIGN_OR_RETURN(pool_, ACCELD_VULKAN_MAKE(*vk_, CommandPool, pool));
    const VkCommandBufferAllocateInfo buffers{VK_STRUCTURE_TYPE_COMMAND_BUFFER_ALLOCATE_INFO,
                                              nullptr, pool_.get(), VK_COMMAND_BUFFER_LEVEL_PRIMARY,
                                              kCommandBuffers};
    RETURN_IF_ERROR(
        vk::Check(vk_->vkAllocateCommandBuffers(vk_->device, &buffers, commands_.data()),
                  "vkAllocateCommandBuffers"));
    *reinterpret_cast<uint32_t*>(result_->properties().host) = 0;
    return Copy(*result_, *counter_, sizeof(uint32_t));
  }

  absl::Status Launch(int count) override {
    // Submitting in runs lets the device start while the rest is being recorded.
    constexpr int kRun = 256;
    for (size_t run = 0; count > 0; count -= kRun, ++run) {
      VkCommandBuffer commands = commands_.at(1 + run);
      RETURN_IF_ERROR(RecordLaunches(commands, std::min(count, kRun),
                                     VK_COMMAND_BUFFER_USAGE_ONE_TIME_SUBMIT_BIT));
      RETURN_IF_ERROR(Submit(commands));
    }
    return Finish();
  }

  absl::StatusOr<uint32_t> ReadCounter() override {
    RETURN_IF_ERROR(Copy(*counter_, *result_, sizeof(uint32_t)));
    return *reinterpret_cast<const uint32_t*>(result_->properties().host);
  }

  absl::Status Churn(int count) override {
    for (int i = 0; i < count; ++i) {
      RETURN_IF_ERROR(allocator_->Allocate(kChurnBytes, v1::MEMORY_TYPE_DEVICE_LOCAL).status());
    }
    return absl::OkStatus();
  }

  absl::Status Record(int count) override {
    return RecordLaunches(commands_[0], count, VK_COMMAND_BUFFER_USAGE_SIMULTANEOUS_USE_BIT);
  }
  absl::Status Replay(int count) override {
    for (int i = 0; i < count; ++i) RETURN_IF_ERROR(Submit(commands_[0]));
    return Finish();
  }

  absl::Status Reserve(uint64_t bytes) override {
    ASSIGN_OR_RETURN(payload_, allocator_->Allocate(bytes, v1::MEMORY_TYPE_DEVICE_LOCAL));
    ASSIGN_OR_RETURN(staging_, allocator_->Allocate(bytes, v1::MEMORY_TYPE_HOST_CACHED));
    ASSIGN_OR_RETURN(mapped_, allocator_->Allocate(bytes, v1::MEMORY_TYPE_HOST_CACHED));
    bytes_ = bytes;
    return absl::OkStatus();
  }
  absl::Status Upload(std::span<const char> data) override {
    std::memcpy(staging_->properties().host, data.data(), data.size());
    return Copy(*staging_, *payload_, data.size());
  }
  absl::Status Download(std::span<char> data) override {
    RETURN_IF_ERROR(Copy(*payload_, *staging_, data.size()));
    std::memcpy(data.data(), staging_->properties().host, data.size());
    return absl::OkStatus();
  }

  absl::StatusOr<std::span<char>> Map() override {
    return std::span(mapped_->properties().host, bytes_);
  }
  absl::Status CopyMapped(bool to_device) override {
    return to_device ? Copy(*mapped_, *payload_, bytes_) : Copy(*payload_, *mapped_, bytes_);
  }

  // The filter takes the counting kernel's place.
  absl::Status MakePictures(uint32_t width, uint32_t height,
                            const v1::ProgramSource& filter) override {
    ASSIGN_OR_RETURN(
        const backend::Binary binary,
        backend::shaders::CompileShader(backend::shaders::TargetOf(vk::RulesOf(*vk_)), filter));
    ASSIGN_OR_RETURN(program_, vk::VulkanProgram::Load(*vk_, filter, binary.code));
    const ImageShape shape{v1::IMAGE_KIND_2D,
                           v1::IMAGE_FORMAT_RGBA8,
                           {width, height, 1},
                           1,
                           1U << v1::IMAGE_USAGE_STORAGE};
    RETURN_IF_ERROR(Reserve(shape.bytes()));
    RETURN_IF_ERROR(Begin(commands_[1], VK_COMMAND_BUFFER_USAGE_ONE_TIME_SUBMIT_BIT));
    std::vector<backend::ImageView> views;
    for (auto& picture : pictures_) {
      ASSIGN_OR_RETURN(picture, allocator_->CreateImage(shape));
      views.push_back(
          {picture.get(), {.usage = v1::IMAGE_USAGE_STORAGE, .kind = shape.kind, .levels = 1}});
      const VkImageMemoryBarrier layout{
          .sType = VK_STRUCTURE_TYPE_IMAGE_MEMORY_BARRIER,
          .newLayout = VK_IMAGE_LAYOUT_GENERAL,
          .image = vk::VulkanImage::Of(picture.get()).handle(),
          .subresourceRange = {VK_IMAGE_ASPECT_COLOR_BIT, 0, 1, 0, 1}};
      vk_->vkCmdPipelineBarrier(commands_[1], VK_PIPELINE_STAGE_ALL_COMMANDS_BIT,
                                VK_PIPELINE_STAGE_ALL_COMMANDS_BIT, 0, 0, nullptr, 0, nullptr, 1,
                                &layout);
    }
    const std::array<backend::Range, 2> none{};
    ASSIGN_OR_RETURN(
        sets_, descriptors_->Write({.program = program_.get(), .bindings = none, .images = views},
                                   pipeline()));
    grid_ = {width / kGroupSide, height / kGroupSide};
    return EndAndFinish(commands_[1]);
  }
  absl::Status UploadPicture(std::span<const char> texels) override {
    std::memcpy(staging_->properties().host, texels.data(), texels.size());
    return CopyPicture(/*to_device=*/true);
  }
  absl::Status Filter(int count) override { return Launch(count); }
  absl::Status DownloadPicture(std::span<char> texels) override {
    RETURN_IF_ERROR(CopyPicture(/*to_device=*/false));
    std::memcpy(texels.data(), staging_->properties().host, texels.size());
    return absl::OkStatus();
  }

 private:
  // The graph's, and one for each run of the longest pipeline.
  static constexpr uint32_t kCommandBuffers = 128;

  const vk::Pipeline& pipeline() const {
    return static_cast<const vk::VulkanProgram&>(*program_).pipeline(0);
  }

  absl::Status Begin(VkCommandBuffer commands, VkCommandBufferUsageFlags usage) {
    const VkCommandBufferBeginInfo begin{VK_STRUCTURE_TYPE_COMMAND_BUFFER_BEGIN_INFO, nullptr,
                                         usage};
    return vk::Check(vk_->vkBeginCommandBuffer(commands, &begin), "vkBeginCommandBuffer");
  }

  void Barrier(VkCommandBuffer commands, VkPipelineStageFlags from, VkPipelineStageFlags to) {
    const VkMemoryBarrier barrier{VK_STRUCTURE_TYPE_MEMORY_BARRIER, nullptr,
                                  VK_ACCESS_MEMORY_WRITE_BIT,
                                  VK_ACCESS_MEMORY_READ_BIT | VK_ACCESS_MEMORY_WRITE_BIT};
    vk_->vkCmdPipelineBarrier(commands, from, to, 0, 1, &barrier, 0, nullptr, 0, nullptr);
  }

  absl::Status RecordLaunches(VkCommandBuffer commands, int count,
                              VkCommandBufferUsageFlags usage) {
    RETURN_IF_ERROR(Begin(commands, usage));
    vk_->vkCmdBindPipeline(commands, VK_PIPELINE_BIND_POINT_COMPUTE, pipeline().pipeline.get());
    vk_->vkCmdBindDescriptorSets(commands, VK_PIPELINE_BIND_POINT_COMPUTE, pipeline().layout.get(),
                                 0, 1, sets_.data(), 0, nullptr);
    const VkMemoryBarrier barrier{VK_STRUCTURE_TYPE_MEMORY_BARRIER, nullptr,
                                  VK_ACCESS_SHADER_WRITE_BIT,
                                  VK_ACCESS_SHADER_READ_BIT | VK_ACCESS_SHADER_WRITE_BIT};
    for (int i = 0; i < count; ++i) {
      vk_->vkCmdPipelineBarrier(commands, VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT,
                                VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT, 0, 1, &barrier, 0, nullptr, 0,
                                nullptr);
      vk_->vkCmdDispatch(commands, grid_.width, grid_.height, 1);
    }
    return vk::Check(vk_->vkEndCommandBuffer(commands), "vkEndCommandBuffer");
  }

  absl::Status Copy(const backend::Buffer& source, const backend::Buffer& target, uint64_t size) {
    VkCommandBuffer commands = commands_[1];
    RETURN_IF_ERROR(Begin(commands, VK_COMMAND_BUFFER_USAGE_ONE_TIME_SUBMIT_BIT));
    const VkBufferCopy region{0, 0, size};
    Barrier(commands, VK_PIPELINE_STAGE_ALL_COMMANDS_BIT, VK_PIPELINE_STAGE_TRANSFER_BIT);
    vk_->vkCmdCopyBuffer(commands, vk::VulkanBuffer::HandleOf(&source),
                         vk::VulkanBuffer::HandleOf(&target), 1, &region);
    return EndAndFinish(commands);
  }

  absl::Status CopyPicture(bool to_device) {
    VkCommandBuffer commands = commands_[1];
    RETURN_IF_ERROR(Begin(commands, VK_COMMAND_BUFFER_USAGE_ONE_TIME_SUBMIT_BIT));
    Barrier(commands, VK_PIPELINE_STAGE_ALL_COMMANDS_BIT, VK_PIPELINE_STAGE_TRANSFER_BIT);
    const VkBufferImageCopy region{
        .imageSubresource = {VK_IMAGE_ASPECT_COLOR_BIT, 0, 0, 1},
        .imageExtent = {grid_.width * kGroupSide, grid_.height * kGroupSide, 1}};
    VkBuffer bytes = vk::VulkanBuffer::HandleOf(staging_.get());
    VkImage image = vk::VulkanImage::Of(pictures_[to_device ? 0 : 1].get()).handle();
    if (to_device) {
      vk_->vkCmdCopyBufferToImage(commands, bytes, image, VK_IMAGE_LAYOUT_GENERAL, 1, &region);
    } else {
      vk_->vkCmdCopyImageToBuffer(commands, image, VK_IMAGE_LAYOUT_GENERAL, bytes, 1, &region);
    }
    return EndAndFinish(commands);
  }

  // For commands that are transfers.
  absl::Status EndAndFinish(VkCommandBuffer commands) {
    Barrier(commands, VK_PIPELINE_STAGE_TRANSFER_BIT,
            VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT | VK_PIPELINE_STAGE_HOST_BIT);
    RETURN_IF_ERROR(vk::Check(vk_->vkEndCommandBuffer(commands), "vkEndCommandBuffer"));
    RETURN_IF_ERROR(Submit(commands));
    return Finish();
  }

  absl::Status Submit(VkCommandBuffer commands) {
    VkSemaphore timeline = timeline_.get();
    const VkTimelineSemaphoreSubmitInfo value{
        .sType = VK_STRUCTURE_TYPE_TIMELINE_SEMAPHORE_SUBMIT_INFO,
        .signalSemaphoreValueCount = 1,
        .pSignalSemaphoreValues = &++value_};
    const VkSubmitInfo info{.sType = VK_STRUCTURE_TYPE_SUBMIT_INFO,
                            .pNext = &value,
                            .commandBufferCount = 1,
                            .pCommandBuffers = &commands,
                            .signalSemaphoreCount = 1,
                            .pSignalSemaphores = &timeline};
    return vk::Check(vk_->vkQueueSubmit(vk_->queues[0], 1, &info, VK_NULL_HANDLE), "vkQueueSubmit");
  }

  // Polling is quicker than vkWaitSemaphores, which may sleep.
  absl::Status Finish() {
    for (uint64_t reached = 0; reached < value_;) {
      RETURN_IF_ERROR(
          vk::Check(vk_->vkGetSemaphoreCounterValue(vk_->device, timeline_.get(), &reached),
                    "vkGetSemaphoreCounterValue"));
    }
    return absl::OkStatus();
  }

  std::unique_ptr<vk::Instance> instance_;
  std::vector<std::unique_ptr<vk::Adapter>> adapters_;
  std::unique_ptr<vk::Context> vk_;
  std::unique_ptr<vk::Allocator> allocator_;
  std::unique_ptr<backend::Program> program_;
  std::unique_ptr<backend::Buffer> counter_;
  std::unique_ptr<backend::Buffer> result_;
  std::unique_ptr<backend::Buffer> payload_;
  std::unique_ptr<backend::Buffer> staging_;
  std::unique_ptr<backend::Buffer> mapped_;
  std::array<std::unique_ptr<backend::Image>, 2> pictures_;
  VkExtent2D grid_{1, 1};
  std::unique_ptr<vk::DescriptorSupplies> supplies_;
  std::unique_ptr<vk::DescriptorArena> descriptors_;
  std::span<const VkDescriptorSet> sets_;
  vk::Owned<VkSemaphore> timeline_;
  vk::Owned<VkCommandPool> pool_;
  std::array<VkCommandBuffer, kCommandBuffers> commands_{};
  uint64_t value_ = 0;
  uint64_t bytes_ = 0;
};

}  // namespace

absl::StatusOr<std::unique_ptr<BenchmarkTarget>> VulkanTarget(const Setup& setup) {
  auto target = std::make_unique<NativeVulkan>();
  RETURN_IF_ERROR(target->Start(setup));
  return target;
}

}  // namespace acceld::bench

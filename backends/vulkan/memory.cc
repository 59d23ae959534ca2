#include "backends/vulkan/memory.h"

#include <vma/vk_mem_alloc.h>

#include <algorithm>
#include <array>
#include <utility>

#include "backends/vulkan/api.h"
#include "backends/vulkan/image.h"
#include "base/api/errors.h"
#include "base/os/huge_pages.h"
#include "base/status_macros.h"
#include "base/text.h"

namespace acceld::backend::vulkan {
namespace {

constexpr VkBufferUsageFlags kEveryUsage =
    kTransferUsage | VK_BUFFER_USAGE_UNIFORM_BUFFER_BIT | VK_BUFFER_USAGE_STORAGE_BUFFER_BIT |
    VK_BUFFER_USAGE_VERTEX_BUFFER_BIT | VK_BUFFER_USAGE_INDEX_BUFFER_BIT |
    VK_BUFFER_USAGE_INDIRECT_BUFFER_BIT;
constexpr VkMemoryPropertyFlags kMappable =
    VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT | VK_MEMORY_PROPERTY_HOST_COHERENT_BIT;
constexpr auto kHostPointer = VK_EXTERNAL_MEMORY_HANDLE_TYPE_HOST_ALLOCATION_BIT_EXT;

class AllocatedBuffer final : public VulkanBuffer {
 public:
  AllocatedBuffer(const Properties& properties, VkBuffer handle, VmaAllocator vma,
                  VmaAllocation allocation, bool exported = false)
      : VulkanBuffer(properties, handle, exported), vma_(vma), allocation_(allocation) {}
  ~AllocatedBuffer() override { vmaDestroyBuffer(vma_, HandleOf(this), allocation_); }

 private:
  VmaAllocator vma_;
  VmaAllocation allocation_;
};

class ImportedBuffer final : public VulkanBuffer {
 public:
  ImportedBuffer(const Properties& properties, Owned<VkDeviceMemory> memory, Owned<VkBuffer> buffer)
      : VulkanBuffer(properties, buffer.get()),
        memory_(std::move(memory)),
        buffer_(std::move(buffer)) {}

 private:
  Owned<VkDeviceMemory> memory_;
  Owned<VkBuffer> buffer_;
};

VmaAllocationCreateInfo PlacementOf(v1::MemoryType type) {
  if (type == v1::MEMORY_TYPE_DEVICE_LOCAL) {
    return {.usage = VMA_MEMORY_USAGE_AUTO_PREFER_DEVICE,
            .requiredFlags = VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT};
  }
  VmaAllocationCreateInfo info{.flags = VMA_ALLOCATION_CREATE_MAPPED_BIT,
                               .usage = VMA_MEMORY_USAGE_AUTO_PREFER_HOST,
                               .requiredFlags = kMappable};
  info.flags |= type == v1::MEMORY_TYPE_HOST_CACHED
                    ? VMA_ALLOCATION_CREATE_HOST_ACCESS_RANDOM_BIT
                    : VMA_ALLOCATION_CREATE_HOST_ACCESS_SEQUENTIAL_WRITE_BIT;
  if (type == v1::MEMORY_TYPE_UNIFIED) {
    info.usage = VMA_MEMORY_USAGE_AUTO_PREFER_DEVICE;
    info.requiredFlags |= VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT;
  }
  return info;
}

std::array<VmaBudget, VK_MAX_MEMORY_HEAPS> HeapBudgets(VmaAllocator vma) {
  std::array<VmaBudget, VK_MAX_MEMORY_HEAPS> budgets{};
  vmaGetHeapBudgets(vma, budgets.data());
  return budgets;
}

}  // namespace

VkBufferUsageFlags EveryUsageOn(const Adapter& adapter) {
  return adapter.HasAddresses() ? kEveryUsage | VK_BUFFER_USAGE_SHADER_DEVICE_ADDRESS_BIT
                                : kEveryUsage;
}

uint64_t AddressOf(const Context& context, VkBuffer buffer) {
  const VkBufferDeviceAddressInfo info{.sType = VK_STRUCTURE_TYPE_BUFFER_DEVICE_ADDRESS_INFO,
                                       .buffer = buffer};
  return context.adapter.HasAddresses() ? context.vkGetBufferDeviceAddress(context.device, &info)
                                        : 0;
}

absl::StatusOr<std::unique_ptr<Allocator>> Allocator::Create(const Context& context) {
  const VmaVulkanFunctions functions{
      .vkGetInstanceProcAddr = context.instance.vkGetInstanceProcAddr,
      .vkGetDeviceProcAddr = context.instance.vkGetDeviceProcAddr};
  VmaAllocatorCreateInfo info{.physicalDevice = context.adapter.handle,
                              .device = context.device,
                              // Every session has its own blocks, so keep them modest.
                              .preferredLargeHeapBlockSize = 64 * kMiB,
                              .pVulkanFunctions = &functions,
                              .instance = context.instance.handle,
                              .vulkanApiVersion = VK_API_VERSION_1_2};
  if (context.adapter.HasExtension(VK_EXT_MEMORY_BUDGET_EXTENSION_NAME)) {
    info.flags |= VMA_ALLOCATOR_CREATE_EXT_MEMORY_BUDGET_BIT;
  }
  if (context.adapter.HasAddresses()) info.flags |= VMA_ALLOCATOR_CREATE_BUFFER_DEVICE_ADDRESS_BIT;
  auto allocator = std::make_unique<Allocator>(context);
  RETURN_IF_ERROR(Check(vmaCreateAllocator(&info, &allocator->vma_), "vmaCreateAllocator"));
  return allocator;
}

Allocator::~Allocator() {
  if (exports_ != nullptr) vmaDestroyPool(vma_, exports_);
  vmaDestroyAllocator(vma_);
}

absl::StatusOr<std::unique_ptr<Buffer>> Allocator::Allocate(uint64_t size, v1::MemoryType type) {
  const VkBufferCreateInfo info{.sType = VK_STRUCTURE_TYPE_BUFFER_CREATE_INFO,
                                .size = size,
                                .usage = EveryUsageOn(context_.adapter)};
  const VmaAllocationCreateInfo placement = PlacementOf(type);
  VkBuffer handle = VK_NULL_HANDLE;
  VmaAllocation allocation = nullptr;
  VmaAllocationInfo placed{};
  const VkResult result = vmaCreateBuffer(vma_, &info, &placement, &handle, &allocation, &placed);
  if (result == VK_ERROR_OUT_OF_DEVICE_MEMORY || result == VK_ERROR_OUT_OF_HOST_MEMORY) {
    uint32_t memory_type = 0;
    vmaFindMemoryTypeIndexForBufferInfo(vma_, &info, &placement, &memory_type);
    const VmaBudget heap =
        HeapBudgets(vma_)[context_.adapter.memory.memoryTypes[memory_type].heapIndex];
    return DriverOutOfMemory(size, heap.budget - std::min(heap.usage, heap.budget));
  }
  RETURN_IF_ERROR(Check(result, "vmaCreateBuffer"));
  return std::make_unique<AllocatedBuffer>(
      Buffer::Properties{.size = placed.size,
                         .host = static_cast<char*>(placed.pMappedData),
                         .address = AddressOf(context_, handle)},
      handle, vma_, allocation);
}

absl::StatusOr<std::unique_ptr<Image>> Allocator::CreateImage(const ImageShape& shape) {
  const VkImageCreateInfo info = ImageInfoOf(shape);
  const VmaAllocationCreateInfo placement = PlacementOf(v1::MEMORY_TYPE_DEVICE_LOCAL);
  VkImage handle = VK_NULL_HANDLE;
  VmaAllocation allocation = nullptr;
  VmaAllocationInfo placed{};
  const VkResult result = vmaCreateImage(vma_, &info, &placement, &handle, &allocation, &placed);
  if (result == VK_ERROR_OUT_OF_DEVICE_MEMORY || result == VK_ERROR_OUT_OF_HOST_MEMORY)
    return DriverOutOfMemory(shape.bytes(), 0);
  RETURN_IF_ERROR(Check(result, "vmaCreateImage"));
  return std::make_unique<VulkanImage>(
      context_, shape, placed.size, handle,
      [vma = vma_, handle, allocation] { vmaDestroyImage(vma, handle, allocation); });
}

std::unique_ptr<Buffer> Allocator::Import(std::span<char> memory) {
  const uint64_t alignment = context_.adapter.host_import.minImportedHostPointerAlignment;
  if (alignment == 0 ||
      (reinterpret_cast<uintptr_t>(memory.data()) | memory.size()) % alignment != 0) {
    return nullptr;
  }
  CommitHugePages(memory);
  VkMemoryHostPointerPropertiesEXT pointer{VK_STRUCTURE_TYPE_MEMORY_HOST_POINTER_PROPERTIES_EXT};
  if (context_.vkGetMemoryHostPointerPropertiesEXT(context_.device, kHostPointer, memory.data(),
                                                   &pointer) != VK_SUCCESS) {
    return nullptr;
  }
  const VkExternalMemoryBufferCreateInfo external{
      .sType = VK_STRUCTURE_TYPE_EXTERNAL_MEMORY_BUFFER_CREATE_INFO, .handleTypes = kHostPointer};
  const VkBufferCreateInfo info{.sType = VK_STRUCTURE_TYPE_BUFFER_CREATE_INFO,
                                .pNext = &external,
                                .size = memory.size(),
                                .usage = EveryUsageOn(context_.adapter)};
  auto buffer = ACCELD_VULKAN_MAKE(context_, Buffer, info);
  if (!buffer.ok()) return nullptr;
  VkMemoryRequirements needs{};
  context_.vkGetBufferMemoryRequirements(context_.device, buffer->get(), &needs);
  const uint32_t types = needs.memoryTypeBits & pointer.memoryTypeBits;
  const VmaAllocationCreateInfo coherent{.requiredFlags = kMappable};
  const VkMemoryAllocateFlagsInfo addressable{.sType = VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_FLAGS_INFO,
                                              .flags = VK_MEMORY_ALLOCATE_DEVICE_ADDRESS_BIT};
  const VkImportMemoryHostPointerInfoEXT import{
      .sType = VK_STRUCTURE_TYPE_IMPORT_MEMORY_HOST_POINTER_INFO_EXT,
      .pNext = context_.adapter.HasAddresses() ? &addressable : nullptr,
      .handleType = kHostPointer,
      .pHostPointer = memory.data()};
  VkMemoryAllocateInfo allocation{.sType = VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_INFO,
                                  .pNext = &import,
                                  .allocationSize = memory.size()};
  if (needs.size > memory.size() ||
      vmaFindMemoryTypeIndex(vma_, types, &coherent, &allocation.memoryTypeIndex) != VK_SUCCESS) {
    return nullptr;
  }
  auto imported = Make(context_, allocation, context_.vkAllocateMemory, context_.vkFreeMemory,
                       "vkAllocateMemory");
  if (!imported.ok() || context_.vkBindBufferMemory(context_.device, buffer->get(), imported->get(),
                                                    0) != VK_SUCCESS) {
    return nullptr;
  }
  const Buffer::Properties properties{
      .size = memory.size(), .host = memory.data(), .address = AddressOf(context_, buffer->get())};
  return std::make_unique<ImportedBuffer>(properties, *std::move(imported), *std::move(buffer));
}

absl::StatusOr<std::unique_ptr<Buffer>> Allocator::Export(uint64_t size, Fd& descriptor) {
  const VkExternalMemoryBufferCreateInfo external{
      .sType = VK_STRUCTURE_TYPE_EXTERNAL_MEMORY_BUFFER_CREATE_INFO,
      .handleTypes = kOpaqueDescriptor};
  const VkBufferCreateInfo info{.sType = VK_STRUCTURE_TYPE_BUFFER_CREATE_INFO,
                                .pNext = &external,
                                .size = size,
                                .usage = kTransferUsage};
  VmaAllocationCreateInfo placement = PlacementOf(v1::MEMORY_TYPE_DEVICE_LOCAL);
  placement.flags = VMA_ALLOCATION_CREATE_DEDICATED_MEMORY_BIT;
  // VMA adds to an allocation's chain only for a pool.
  if (exports_ == nullptr) {
    VmaPoolCreateInfo pool{.pMemoryAllocateNext = &exportable_};
    RETURN_IF_ERROR(
        Check(vmaFindMemoryTypeIndexForBufferInfo(vma_, &info, &placement, &pool.memoryTypeIndex),
              "vmaFindMemoryTypeIndexForBufferInfo"));
    RETURN_IF_ERROR(Check(vmaCreatePool(vma_, &pool, &exports_), "vmaCreatePool"));
  }
  placement.pool = exports_;
  VkBuffer handle = VK_NULL_HANDLE;
  VmaAllocation allocation = nullptr;
  VmaAllocationInfo placed{};
  RETURN_IF_ERROR(Check(vmaCreateBuffer(vma_, &info, &placement, &handle, &allocation, &placed),
                        "vmaCreateBuffer"));
  auto buffer = std::make_unique<AllocatedBuffer>(Buffer::Properties{.size = size}, handle, vma_,
                                                  allocation, /*exported=*/true);
  // The importer must give the allocation's exact size, and knows only the one asked for.
  if (placed.size != size) return Unsupported("the driver pads memory that it exports");
  const VkMemoryGetFdInfoKHR wanted{.sType = VK_STRUCTURE_TYPE_MEMORY_GET_FD_INFO_KHR,
                                    .memory = placed.deviceMemory,
                                    .handleType = kOpaqueDescriptor};
  int fd = -1;
  RETURN_IF_ERROR(
      Check(context_.vkGetMemoryFdKHR(context_.device, &wanted, &fd), "vkGetMemoryFdKHR"));
  descriptor = Fd(fd);
  return buffer;
}

std::optional<uint64_t> Allocator::OtherBytes() const {
  const Adapter& adapter = context_.adapter;
  // Where the heap is the host's memory, drivers may count the whole system's.
  if (adapter.properties.properties.deviceType != VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU ||
      !adapter.HasExtension(VK_EXT_MEMORY_BUDGET_EXTENSION_NAME)) {
    return std::nullopt;
  }
  // Has VMA ask the driver again.
  vmaSetCurrentFrameIndex(vma_, 0);
  const auto heaps = HeapBudgets(vma_);
  uint64_t bytes = 0;
  for (uint32_t i = 0; i < adapter.memory.memoryHeapCount; ++i) {
    if ((adapter.memory.memoryHeaps[i].flags & VK_MEMORY_HEAP_DEVICE_LOCAL_BIT) != 0)
      bytes += heaps[i].usage - std::min(heaps[i].usage, heaps[i].statistics.blockBytes);
  }
  return bytes;
}

uint64_t Allocator::UnusedBytes() const {
  uint64_t unused = 0;
  for (const VmaBudget& heap : HeapBudgets(vma_)) {
    unused += heap.statistics.blockBytes - heap.statistics.allocationBytes;
  }
  return unused;
}

}  // namespace acceld::backend::vulkan

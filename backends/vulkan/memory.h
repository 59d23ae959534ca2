// Vulkan buffers and images, suballocated by VMA. Host-visible memory is always coherent and stays
// mapped.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>

#include "absl/status/statusor.h"
#include "acceld/v1/device.pb.h"
#include "backends/backend.h"
#include "backends/images.h"
#include "backends/vulkan/adapter.h"
#include "backends/vulkan/context.h"
#include "base/api/images.h"
#include "base/os/file.h"

struct VmaAllocator_T;
struct VmaPool_T;

namespace acceld::backend::vulkan {

// Every Buffer of this backend is one of these.
class VulkanBuffer : public Buffer {
 public:
  static VkBuffer HandleOf(const Buffer* buffer) {
    return static_cast<const VulkanBuffer*>(buffer)->handle_;
  }

  // Whether another process uses it between this one's commands.
  static bool IsExported(const Buffer* buffer) {
    return static_cast<const VulkanBuffer*>(buffer)->exported_;
  }

 protected:
  VulkanBuffer(const Properties& properties, VkBuffer handle, bool exported = false)
      : Buffer(properties), handle_(handle), exported_(exported) {}

 private:
  VkBuffer handle_;
  bool exported_;
};

VkBufferUsageFlags EveryUsageOn(const Adapter& adapter);
// 0 on a device without addresses.
uint64_t AddressOf(const Context& context, VkBuffer buffer);

class Allocator : public Object {
 public:
  static absl::StatusOr<std::unique_ptr<Allocator>> Create(const Context& context);
  explicit Allocator(const Context& context) : context_(context) {}
  ~Allocator() override;

  absl::StatusOr<std::unique_ptr<Buffer>> Allocate(uint64_t size, v1::MemoryType type);
  absl::StatusOr<std::unique_ptr<Image>> CreateImage(const ImageShape& shape);
  std::unique_ptr<Buffer> Import(std::span<char> memory);
  // For one other thread.
  absl::StatusOr<std::unique_ptr<Buffer>> Export(uint64_t size, Fd& descriptor);
  uint64_t UnusedBytes() const;
  // What the driver says this process has of the device's own heaps, less all that was allocated
  // here. Any thread.
  std::optional<uint64_t> OtherBytes() const;

 private:
  const Context& context_;
  VmaAllocator_T* vma_ = nullptr;
  VmaPool_T* exports_ = nullptr;
  VkExportMemoryAllocateInfo exportable_{.sType = VK_STRUCTURE_TYPE_EXPORT_MEMORY_ALLOCATE_INFO,
                                         .handleTypes = kOpaqueDescriptor};
};

}  // namespace acceld::backend::vulkan

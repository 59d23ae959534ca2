#include "backends/vulkan/native_memory.h"

#include <bit>
#include <cstdint>
#include <utility>

#include "absl/status/status.h"
#include "backends/vulkan/adapter.h"
#include "backends/vulkan/api.h"
#include "backends/vulkan/image.h"
#include "backends/vulkan/memory.h"
#include "base/api/errors.h"
#include "base/api/images.h"
#include "base/api/names.h"
#include "base/bytes.h"
#include "base/status_macros.h"

namespace acceld::backend::vulkan {
namespace {

using SharedAllocation = std::shared_ptr<const Owned<VkDeviceMemory>>;

// What GPUs allocate in, so that no importer sees more than is cleared.
constexpr uint64_t kExportPageBytes = 64 << 10;

class NativeBuffer final : public VulkanBuffer {
 public:
  NativeBuffer(const Properties& properties, SharedAllocation memory, Owned<VkBuffer> buffer)
      : VulkanBuffer(properties, buffer.get(), /*exported=*/true),
        memory_(std::move(memory)),
        buffer_(std::move(buffer)) {}

 private:
  SharedAllocation memory_;
  Owned<VkBuffer> buffer_;
};

// One of the two, before it has memory.
struct Unbound {
  Owned<VkBuffer> buffer;
  Owned<VkImage> image;
  VkImageCreateInfo image_info{};
  VkMemoryRequirements needs{};
  VkExternalMemoryFeatureFlags features = 0;
};

absl::StatusOr<Unbound> CreateExternalBuffer(const Context& context, uint64_t size) {
  const VkBufferUsageFlags usage = EveryUsageOn(context.adapter);
  const VkPhysicalDeviceExternalBufferInfo question{
      .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_EXTERNAL_BUFFER_INFO,
      .usage = usage,
      .handleType = kOpaqueDescriptor};
  VkExternalBufferProperties answer{VK_STRUCTURE_TYPE_EXTERNAL_BUFFER_PROPERTIES};
  context.instance.vkGetPhysicalDeviceExternalBufferProperties(context.adapter.handle, &question,
                                                               &answer);
  Unbound made{.features = answer.externalMemoryProperties.externalMemoryFeatures};
  if (made.features == 0) return Unsupported("the driver cannot share a buffer");
  const VkExternalMemoryBufferCreateInfo external{
      .sType = VK_STRUCTURE_TYPE_EXTERNAL_MEMORY_BUFFER_CREATE_INFO,
      .handleTypes = kOpaqueDescriptor};
  const VkBufferCreateInfo info{.sType = VK_STRUCTURE_TYPE_BUFFER_CREATE_INFO,
                                .pNext = &external,
                                .size = size,
                                .usage = usage};
  ASSIGN_OR_RETURN(made.buffer, ACCELD_VULKAN_MAKE(context, Buffer, info));
  context.vkGetBufferMemoryRequirements(context.device, made.buffer.get(), &made.needs);
  return made;
}

absl::StatusOr<Unbound> CreateExternalImage(const Context& context, const NativeObject& object) {
  Unbound made{.image_info = ImageInfoOf(*object.image)};
  if (object.color_attachment) made.image_info.usage |= VK_IMAGE_USAGE_COLOR_ATTACHMENT_BIT;
  VkImageCreateInfo info = made.image_info;
  const VkPhysicalDeviceExternalImageFormatInfo shared{
      .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_EXTERNAL_IMAGE_FORMAT_INFO,
      .handleType = kOpaqueDescriptor};
  const VkPhysicalDeviceImageFormatInfo2 question{
      .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_IMAGE_FORMAT_INFO_2,
      .pNext = &shared,
      .format = info.format,
      .type = info.imageType,
      .tiling = info.tiling,
      .usage = info.usage,
      .flags = info.flags};
  VkExternalImageFormatProperties found{VK_STRUCTURE_TYPE_EXTERNAL_IMAGE_FORMAT_PROPERTIES};
  VkImageFormatProperties2 answer{VK_STRUCTURE_TYPE_IMAGE_FORMAT_PROPERTIES_2, &found};
  const VkImageFormatProperties& most = answer.imageFormatProperties;
  if (context.instance.vkGetPhysicalDeviceImageFormatProperties2(context.adapter.handle, &question,
                                                                 &answer) != VK_SUCCESS ||
      info.mipLevels > most.maxMipLevels || info.arrayLayers > most.maxArrayLayers ||
      info.extent.width > most.maxExtent.width || info.extent.height > most.maxExtent.height ||
      info.extent.depth > most.maxExtent.depth) {
    return Unsupported("the driver cannot share a ", NameOf(object.image->kind), " ",
                       NameOf(object.image->format), " image of that size and usage");
  }
  made.features = found.externalMemoryProperties.externalMemoryFeatures;
  const VkExternalMemoryImageCreateInfo external{
      .sType = VK_STRUCTURE_TYPE_EXTERNAL_MEMORY_IMAGE_CREATE_INFO,
      .handleTypes = kOpaqueDescriptor};
  info.pNext = &external;
  ASSIGN_OR_RETURN(made.image, ACCELD_VULKAN_MAKE(context, Image, info));
  context.vkGetImageMemoryRequirements(context.device, made.image.get(), &made.needs);
  return made;
}

absl::StatusOr<Unbound> CreateExternal(const Context& context, const NativeObject& object,
                                       VkExternalMemoryFeatureFlagBits use, bool dedicated) {
  if (!context.adapter.HasExtension(VK_KHR_EXTERNAL_MEMORY_FD_EXTENSION_NAME))
    return Unsupported("the driver lacks " VK_KHR_EXTERNAL_MEMORY_FD_EXTENSION_NAME);
  ASSIGN_OR_RETURN(Unbound made, object.image != nullptr
                                     ? CreateExternalImage(context, object)
                                     : CreateExternalBuffer(context, object.size));
  if ((made.features & use) == 0) return Unsupported("the driver cannot share such an object");
  if ((made.features & VK_EXTERNAL_MEMORY_FEATURE_DEDICATED_ONLY_BIT) != 0 && !dedicated)
    return Unsupported("the driver shares such an object only as a dedicated allocation");
  return made;
}

uint32_t DeviceLocalTypes(const Adapter& adapter) {
  uint32_t types = 0;
  for (uint32_t i = 0; i < adapter.memory.memoryTypeCount; ++i) {
    if ((adapter.memory.memoryTypes[i].propertyFlags & VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT) != 0)
      types |= 1U << i;
  }
  return types;
}

absl::StatusOr<SharedAllocation> AllocateChained(const Context& context, uint64_t size,
                                                 uint32_t type, const void* chain) {
  const VkMemoryAllocateFlagsInfo addressable{.sType = VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_FLAGS_INFO,
                                              .pNext = chain,
                                              .flags = VK_MEMORY_ALLOCATE_DEVICE_ADDRESS_BIT};
  const VkMemoryAllocateInfo info{.sType = VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_INFO,
                                  .pNext = context.adapter.HasAddresses() ? &addressable : chain,
                                  .allocationSize = size,
                                  .memoryTypeIndex = type};
  ASSIGN_OR_RETURN(auto memory, Make(context, info, context.vkAllocateMemory, context.vkFreeMemory,
                                     "vkAllocateMemory"));
  return std::make_shared<const Owned<VkDeviceMemory>>(std::move(memory));
}

// `image` is the shape of `made`, if that is one.
absl::StatusOr<std::unique_ptr<Buffer>> BindExternal(const Context& context, Unbound made,
                                                     const ImageShape* image,
                                                     const SharedAllocation& memory, uint64_t size,
                                                     VulkanImage::Sharing sharing) {
  if (image == nullptr) {
    RETURN_IF_ERROR(
        Check(context.vkBindBufferMemory(context.device, made.buffer.get(), memory->get(), 0),
              "vkBindBufferMemory"));
    const Buffer::Properties properties{.size = size,
                                        .address = AddressOf(context, made.buffer.get())};
    return std::make_unique<NativeBuffer>(properties, memory, std::move(made.buffer));
  }
  VkImage handle = made.image.get();
  RETURN_IF_ERROR(Check(context.vkBindImageMemory(context.device, handle, memory->get(), 0),
                        "vkBindImageMemory"));
  return std::make_unique<VulkanImage>(
      context, *image, size, handle, [memory, owned = std::move(made.image)] {}, sharing);
}

}  // namespace

// A dedicated allocation could not be cleared as a buffer, and its padding would show old bytes.
absl::StatusOr<ExportedMemory> ExportObject(const Context& context, const NativeObject& object) {
  constexpr auto kUse = VK_EXTERNAL_MEMORY_FEATURE_EXPORTABLE_BIT;
  ASSIGN_OR_RETURN(Unbound wanted, CreateExternal(context, object, kUse, /*dedicated=*/false));
  const uint64_t size = RoundUp(wanted.needs.size, kExportPageBytes);
  ASSIGN_OR_RETURN(Unbound whole, CreateExternal(context, {size}, kUse, /*dedicated=*/false));
  const uint32_t types =
      wanted.needs.memoryTypeBits & whole.needs.memoryTypeBits & DeviceLocalTypes(context.adapter);
  if (types == 0 || whole.needs.size > size)
    return Unsupported("the driver has no memory for it that can be cleared as a whole");

  ExportedMemory exported;
  v1::NativeMemory& description = exported.description;
  description.set_type(v1::NativeMemory::TYPE_OPAQUE);
  description.set_device_uuid(FormatUuid(context.adapter.properties11.deviceUUID));
  description.set_size(size);
  description.set_memory_type_index(std::countr_zero(types));
  description.set_vulkan_format(wanted.image_info.format);
  description.set_vulkan_usage(wanted.image_info.usage);
  description.set_vulkan_flags(wanted.image_info.flags);
  const VkExportMemoryAllocateInfo exportable{
      .sType = VK_STRUCTURE_TYPE_EXPORT_MEMORY_ALLOCATE_INFO, .handleTypes = kOpaqueDescriptor};
  ASSIGN_OR_RETURN(const SharedAllocation memory,
                   AllocateChained(context, size, description.memory_type_index(), &exportable));
  constexpr auto kSharing = VulkanImage::Sharing::kExported;
  ASSIGN_OR_RETURN(exported.whole,
                   BindExternal(context, std::move(whole), nullptr, memory, size, kSharing));
  if (object.image != nullptr) {
    ASSIGN_OR_RETURN(exported.image, BindExternal(context, std::move(wanted), object.image, memory,
                                                  size, kSharing));
  }
  const VkMemoryGetFdInfoKHR request{.sType = VK_STRUCTURE_TYPE_MEMORY_GET_FD_INFO_KHR,
                                     .memory = memory->get(),
                                     .handleType = kOpaqueDescriptor};
  int fd = -1;
  RETURN_IF_ERROR(
      Check(context.vkGetMemoryFdKHR(context.device, &request, &fd), "vkGetMemoryFdKHR"));
  exported.descriptor = Fd(fd);
  return exported;
}

absl::StatusOr<std::unique_ptr<Buffer>> ImportObject(const Context& context,
                                                     const NativeObject& object,
                                                     const v1::NativeMemory& memory,
                                                     Fd descriptor) {
  if (memory.type() == v1::NativeMemory::TYPE_CUDA)
    return Unsupported("Vulkan imports only opaque memory; export it from Vulkan instead");
  ASSIGN_OR_RETURN(Unbound made,
                   CreateExternal(context, object, VK_EXTERNAL_MEMORY_FEATURE_IMPORTABLE_BIT,
                                  memory.dedicated()));
  RETURN_IF_ERROR(
      CheckImport(memory, FormatUuid(context.adapter.properties11.deviceUUID), made.needs.size));
  const uint32_t type = memory.memory_type_index();
  if (!memory.has_memory_type_index() || type >= VK_MAX_MEMORY_TYPES ||
      (made.needs.memoryTypeBits >> type & 1) == 0) {
    return InvalidArgument(
        "give the memory_type_index that it was allocated with, which must be "
        "one that suits the object");
  }
  const VkMemoryDedicatedAllocateInfo dedicated{
      .sType = VK_STRUCTURE_TYPE_MEMORY_DEDICATED_ALLOCATE_INFO,
      .image = made.image.get(),
      .buffer = made.buffer.get()};
  const VkImportMemoryFdInfoKHR import{.sType = VK_STRUCTURE_TYPE_IMPORT_MEMORY_FD_INFO_KHR,
                                       .pNext = memory.dedicated() ? &dedicated : nullptr,
                                       .handleType = kOpaqueDescriptor,
                                       .fd = descriptor.get()};
  const auto imported = AllocateChained(context, memory.size(), type, &import);
  if (!imported.ok())
    return InvalidArgument("the driver refuses the descriptor: ", imported.status().message());
  descriptor.Release();  // It is the driver's now.
  return BindExternal(context, std::move(made), object.image, *imported, memory.size(),
                      VulkanImage::Sharing::kImported);
}

}  // namespace acceld::backend::vulkan

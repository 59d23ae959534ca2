// What one physical device can do. Immutable, so thread-safe.
#pragma once

#include <cstdint>
#include <memory>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "acceld/v1/device.pb.h"
#include "backends/backend.h"
#include "backends/vulkan/api.h"
#include "base/api/extent.h"

namespace acceld::backend::vulkan {

// Buffers are charged in multiples of this: the largest offset alignment that Vulkan allows.
inline constexpr uint64_t kAllocationGranularity = 256;
inline constexpr VkBufferUsageFlags kTransferUsage =
    VK_BUFFER_USAGE_TRANSFER_SRC_BIT | VK_BUFFER_USAGE_TRANSFER_DST_BIT;
inline constexpr auto kOpaqueDescriptor = VK_EXTERNAL_MEMORY_HANDLE_TYPE_OPAQUE_FD_BIT;

// Its structures point to each other, so it stays where it was made.
struct Adapter : Object {
  // Those with Vulkan 1.2, a compute queue and robust buffer access; real GPUs first.
  static absl::StatusOr<std::vector<std::unique_ptr<Adapter>>> List(const Instance& instance);

  bool HasExtension(std::string_view name) const;
  bool IsVulkan13() const { return properties.properties.apiVersion >= VK_API_VERSION_1_3; }
  bool HasAddresses() const { return features12.bufferDeviceAddress == VK_TRUE; }
  const VkPhysicalDeviceLimits& limits() const { return properties.properties.limits; }
  v1::Device Describe() const;

  VkPhysicalDevice handle = VK_NULL_HANDLE;
  uint32_t queue_family = 0;
  uint32_t queue_count = 0;
  // 0 where that family has no timestamps.
  uint32_t timestamp_bits = 0;
  // Whether a buffer for transfers can be exported as a descriptor.
  bool exports_memory = false;
  // See DeviceLimits.cooperative_matrix. All zeros where there are none.
  Extent cooperative_matrix{};
  // The extensions that the backend uses and the device has.
  std::vector<const char*> extensions;
  VkPhysicalDeviceMemoryProperties memory{};
  // Of tiled images, by the numbers of v1::ImageFormat.
  std::vector<VkFormatFeatureFlags> format_features;

  VkPhysicalDeviceProperties2 properties{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_PROPERTIES_2};
  VkPhysicalDeviceVulkan11Properties properties11{
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_1_PROPERTIES};
  VkPhysicalDeviceVulkan12Properties properties12{
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_2_PROPERTIES};
  VkPhysicalDeviceVulkan13Properties properties13{
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_3_PROPERTIES};
  VkPhysicalDevicePCIBusInfoPropertiesEXT pci{
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_PCI_BUS_INFO_PROPERTIES_EXT};
  VkPhysicalDeviceExternalMemoryHostPropertiesEXT host_import{
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_EXTERNAL_MEMORY_HOST_PROPERTIES_EXT};

  // The chain of features to enable.
  VkPhysicalDeviceFeatures2 features{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_FEATURES_2};
  VkPhysicalDeviceVulkan11Features features11{
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_1_FEATURES};
  VkPhysicalDeviceVulkan12Features features12{
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_2_FEATURES};
  VkPhysicalDeviceVulkan13Features features13{
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_3_FEATURES};
  VkPhysicalDeviceRobustness2FeaturesEXT robustness{
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_ROBUSTNESS_2_FEATURES_EXT};
  VkPhysicalDeviceShaderAtomicFloatFeaturesEXT float_atomics{
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SHADER_ATOMIC_FLOAT_FEATURES_EXT};
  VkPhysicalDeviceCooperativeMatrixFeaturesKHR matrices{
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_COOPERATIVE_MATRIX_FEATURES_KHR};
  VkPhysicalDeviceComputeShaderDerivativesFeaturesKHR derivatives{
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_COMPUTE_SHADER_DERIVATIVES_FEATURES_KHR};
};

}  // namespace acceld::backend::vulkan

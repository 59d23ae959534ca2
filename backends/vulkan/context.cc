#include "backends/vulkan/context.h"

#include <algorithm>
#include <cstdint>

#include "base/status_macros.h"

namespace acceld::backend::vulkan {

absl::StatusOr<std::unique_ptr<Context>> Context::Create(const Instance& instance,
                                                         const Adapter& adapter) {
  // Each hardware queue makes the device slower to open. Further queues share these.
  constexpr uint32_t kMaxQueues = 4;
  const std::vector<float> priorities(std::min(adapter.queue_count, kMaxQueues), 1.0F);
  const VkDeviceQueueCreateInfo queues{.sType = VK_STRUCTURE_TYPE_DEVICE_QUEUE_CREATE_INFO,
                                       .queueFamilyIndex = adapter.queue_family,
                                       .queueCount = static_cast<uint32_t>(priorities.size()),
                                       .pQueuePriorities = priorities.data()};
  const VkDeviceCreateInfo info{
      .sType = VK_STRUCTURE_TYPE_DEVICE_CREATE_INFO,
      .pNext = &adapter.features,
      .queueCreateInfoCount = 1,
      .pQueueCreateInfos = &queues,
      .enabledExtensionCount = static_cast<uint32_t>(adapter.extensions.size()),
      .ppEnabledExtensionNames = adapter.extensions.data()};
  auto context = std::make_unique<Context>(instance, adapter);
  RETURN_IF_ERROR(Check(instance.vkCreateDevice(adapter.handle, &info, nullptr, &context->device),
                        "vkCreateDevice"));
#define ACCELD_VULKAN_BIND(name) \
  context->name =                \
      reinterpret_cast<PFN_##name>(instance.vkGetDeviceProcAddr(context->device, #name));
  ACCELD_VULKAN_DEVICE_FUNCTIONS(ACCELD_VULKAN_BIND)
#undef ACCELD_VULKAN_BIND
  for (uint32_t i = 0; i < queues.queueCount; ++i) {
    context->vkGetDeviceQueue(context->device, adapter.queue_family, i,
                              &context->queues.emplace_back());
  }
  return context;
}

Context::~Context() {
  if (vkDestroyDevice != nullptr) vkDestroyDevice(device, nullptr);
}

}  // namespace acceld::backend::vulkan

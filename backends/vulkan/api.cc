#include "backends/vulkan/api.h"

#include "absl/log/log.h"
#include "absl/strings/str_cat.h"
#include "acceld/v1/error.pb.h"
#include "backends/runtime_library.h"
#include "base/api/errors.h"
#include "base/os/dynamic_library.h"
#include "base/status_macros.h"

namespace acceld::backend::vulkan {
namespace {

VkBool32 OnValidationError(VkDebugUtilsMessageSeverityFlagBitsEXT, VkDebugUtilsMessageTypeFlagsEXT,
                           const VkDebugUtilsMessengerCallbackDataEXT* data, void*) {
  LOG(FATAL) << "Vulkan validation: " << data->pMessage;
}

}  // namespace

absl::Status Failure(VkResult result, std::string_view call) {
  switch (result) {
    case VK_ERROR_DEVICE_LOST:
      return DeviceLost(call, " reported VK_ERROR_DEVICE_LOST");
    case VK_ERROR_OUT_OF_HOST_MEMORY:
    case VK_ERROR_OUT_OF_DEVICE_MEMORY:
      return MakeError(v1::ERROR_REASON_OUT_OF_MEMORY, absl::StrCat(call, " ran out of memory"));
    case VK_ERROR_INCOMPATIBLE_DRIVER:
      return Unavailable("no Vulkan driver is installed");
    case VK_ERROR_LAYER_NOT_PRESENT:
      return Unavailable("the Vulkan validation layers are not installed");
    default:
      return Internal(call, " failed with VkResult ", result);
  }
}

absl::StatusOr<std::unique_ptr<Instance>> Instance::Create(bool validate) {
  ASSIGN_OR_RETURN(const DynamicLibrary loader,
                   OpenRuntime({"libvulkan.so.1"}, "install the Vulkan loader and a driver"));
  auto instance = std::make_unique<Instance>();
  PFN_vkCreateInstance create = nullptr;
  RETURN_IF_ERROR(loader.Bind("vkGetInstanceProcAddr", instance->vkGetInstanceProcAddr));
  RETURN_IF_ERROR(loader.Bind("vkCreateInstance", create));

  const VkApplicationInfo application{.sType = VK_STRUCTURE_TYPE_APPLICATION_INFO,
                                      .pApplicationName = "acceld",
                                      .apiVersion = VK_API_VERSION_1_3};
  VkInstanceCreateInfo info{.sType = VK_STRUCTURE_TYPE_INSTANCE_CREATE_INFO,
                            .pApplicationInfo = &application};
  const char* layer = "VK_LAYER_KHRONOS_validation";
  const char* extension = VK_EXT_DEBUG_UTILS_EXTENSION_NAME;
  const auto hazards = VK_VALIDATION_FEATURE_ENABLE_SYNCHRONIZATION_VALIDATION_EXT;
  const VkValidationFeaturesEXT features{.sType = VK_STRUCTURE_TYPE_VALIDATION_FEATURES_EXT,
                                         .enabledValidationFeatureCount = 1,
                                         .pEnabledValidationFeatures = &hazards};
  if (validate) {
    info.pNext = &features;
    info.enabledLayerCount = 1;
    info.ppEnabledLayerNames = &layer;
    info.enabledExtensionCount = 1;
    info.ppEnabledExtensionNames = &extension;
  }
  RETURN_IF_ERROR(Check(create(&info, nullptr, &instance->handle), "vkCreateInstance"));

  const auto find = [&](const char* name) {
    return instance->vkGetInstanceProcAddr(instance->handle, name);
  };
#define ACCELD_VULKAN_BIND(name) instance->name = reinterpret_cast<PFN_##name>(find(#name));
  ACCELD_VULKAN_INSTANCE_FUNCTIONS(ACCELD_VULKAN_BIND)
#undef ACCELD_VULKAN_BIND
  if (!validate) return instance;

  const VkDebugUtilsMessengerCreateInfoEXT messenger{
      .sType = VK_STRUCTURE_TYPE_DEBUG_UTILS_MESSENGER_CREATE_INFO_EXT,
      .messageSeverity = VK_DEBUG_UTILS_MESSAGE_SEVERITY_ERROR_BIT_EXT,
      .messageType = VK_DEBUG_UTILS_MESSAGE_TYPE_VALIDATION_BIT_EXT,
      .pfnUserCallback = OnValidationError};
  const auto listen =
      reinterpret_cast<PFN_vkCreateDebugUtilsMessengerEXT>(find("vkCreateDebugUtilsMessengerEXT"));
  RETURN_IF_ERROR(Check(listen(instance->handle, &messenger, nullptr, &instance->messenger),
                        "vkCreateDebugUtilsMessengerEXT"));
  return instance;
}

Instance::~Instance() {
  if (messenger != VK_NULL_HANDLE) {
    reinterpret_cast<PFN_vkDestroyDebugUtilsMessengerEXT>(vkGetInstanceProcAddr(
        handle, "vkDestroyDebugUtilsMessengerEXT"))(handle, messenger, nullptr);
  }
  if (vkDestroyInstance != nullptr) vkDestroyInstance(handle, nullptr);
}

}  // namespace acceld::backend::vulkan

// Level Zero's loader, opened at run time, and one open device. Thread-safe.
#pragma once

#include <level_zero/ze_api.h>

#include <cstdint>
#include <string_view>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "backends/handle.h"
#include "base/os/dynamic_library.h"

namespace acceld::backend::level_zero {

// All are in version 1.0 of the API, but for the PCI extension of 1.3.
#define ACCELD_LEVEL_ZERO_FUNCTIONS(X)       \
  X(zeCommandListAppendBarrier)              \
  X(zeCommandListAppendLaunchKernel)         \
  X(zeCommandListAppendMemoryCopy)           \
  X(zeCommandListAppendMemoryFill)           \
  X(zeCommandListAppendWriteGlobalTimestamp) \
  X(zeCommandListCreateImmediate)            \
  X(zeCommandListDestroy)                    \
  X(zeContextCreate)                         \
  X(zeContextDestroy)                        \
  X(zeDeviceGet)                             \
  X(zeDeviceGetCommandQueueGroupProperties)  \
  X(zeDeviceGetComputeProperties)            \
  X(zeDeviceGetMemoryProperties)             \
  X(zeDeviceGetModuleProperties)             \
  X(zeDeviceGetProperties)                   \
  X(zeDevicePciGetPropertiesExt)             \
  X(zeDriverGet)                             \
  X(zeDriverGetApiVersion)                   \
  X(zeDriverGetProperties)                   \
  X(zeEventCreate)                           \
  X(zeEventDestroy)                          \
  X(zeEventHostReset)                        \
  X(zeEventPoolCreate)                       \
  X(zeEventPoolDestroy)                      \
  X(zeEventQueryStatus)                      \
  X(zeInit)                                  \
  X(zeKernelCreate)                          \
  X(zeKernelDestroy)                         \
  X(zeKernelGetProperties)                   \
  X(zeKernelSetArgumentValue)                \
  X(zeKernelSetGroupSize)                    \
  X(zeKernelSetIndirectAccess)               \
  X(zeMemAllocDevice)                        \
  X(zeMemAllocHost)                          \
  X(zeMemFree)                               \
  X(zeModuleBuildLogDestroy)                 \
  X(zeModuleBuildLogGetString)               \
  X(zeModuleCreate)                          \
  X(zeModuleDestroy)                         \
  X(zeModuleGetNativeBinary)

struct Api {
  // Also initialises the drivers.
  static absl::StatusOr<Api> Load();

  ACCELD_LEVEL_ZERO_FUNCTIONS(ACCELD_DECLARE)
};

template <typename Raw>
using Owned = Handle<Raw, ze_result_t>;

absl::Status Check(ze_result_t result, std::string_view call);

// What is known of a device before it is opened. What its driver does not tell is zeros.
struct Adapter {
  ze_driver_handle_t driver = nullptr;
  ze_device_handle_t device = nullptr;
  ze_api_version_t api_version{};
  ze_driver_properties_t driver_properties{ZE_STRUCTURE_TYPE_DRIVER_PROPERTIES};
  ze_device_properties_t properties{ZE_STRUCTURE_TYPE_DEVICE_PROPERTIES};
  ze_device_compute_properties_t compute{ZE_STRUCTURE_TYPE_DEVICE_COMPUTE_PROPERTIES};
  ze_device_module_properties_t modules{ZE_STRUCTURE_TYPE_DEVICE_MODULE_PROPERTIES};
  // A group of queues that compute, copy, and fill with words.
  uint32_t queue_group = 0;
};

struct Context : Api {
  Adapter adapter;
  Owned<ze_context_handle_t> handle;
};

}  // namespace acceld::backend::level_zero

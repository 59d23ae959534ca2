// The test driver's one device, and its memory.
#include <algorithm>
#include <cstdint>
#include <cstring>
#include <utility>

#include "tests/drivers/level_zero.h"
#include "tests/drivers/parts.h"
#include "tests/drivers/pocl.h"

namespace acceld::test {
namespace {

constexpr uint64_t kMaxAllocation = uint64_t{1} << 30;

template <typename Handle>
ze_result_t ListOnly(uint32_t* count, Handle* handles) {
  static ZeObject only;
  const bool wanted = std::exchange(*count, 1) > 0 && handles != nullptr;
  return wanted ? Give(handles, &only) : ZE_RESULT_SUCCESS;
}

// Overwrites `out`, which must have been given its type.
template <typename Properties>
ze_result_t Tell(Properties* out, const Properties& properties) {
  Require(out->stype == properties.stype, "a struct has its stype");
  *out = properties;
  return ZE_RESULT_SUCCESS;
}

ze_result_t DescribeDevice(ze_device_handle_t, ze_device_properties_t* out) {
  return Tell(out, {.stype = ZE_STRUCTURE_TYPE_DEVICE_PROPERTIES_1_2,
                    .type = ZE_DEVICE_TYPE_CPU,
                    .maxMemAllocSize = kMaxAllocation,
                    .numSubslicesPerSlice = 1,
                    .numSlices = 1,
                    .timerResolution = 1'000'000'000 / kNanosInATick,
                    .timestampValidBits = kTimestampBits,
                    .uuid = {{0xac, 0xce, 0x1d, 0x2e}},
                    .name = "Test driver on PoCL"});
}

// The first group only copies.
ze_result_t DescribeQueues(ze_device_handle_t, uint32_t* count,
                           ze_command_queue_group_properties_t* out) {
  if (std::exchange(*count, 2) < 2 || out == nullptr) return ZE_RESULT_SUCCESS;
  constexpr auto kType = ZE_STRUCTURE_TYPE_COMMAND_QUEUE_GROUP_PROPERTIES;
  constexpr uint32_t kCopy = ZE_COMMAND_QUEUE_GROUP_PROPERTY_FLAG_COPY;
  Tell(&out[0], {kType, nullptr, kCopy, 1, 1});
  return Tell(&out[1],
              {kType, nullptr, kCopy | ZE_COMMAND_QUEUE_GROUP_PROPERTY_FLAG_COMPUTE, 16, 1});
}

ze_result_t AllocateShared(size_t size, size_t alignment, void** out) {
  if (size == 0 || size > kMaxAllocation) return ZE_RESULT_ERROR_UNSUPPORTED_SIZE;
  Require((alignment & (alignment - 1)) == 0, "an alignment is a power of two");
  const Pocl& cl = Pocl::Get();
  *out = cl.clSVMAlloc(cl.context, CL_MEM_READ_WRITE | CL_MEM_SVM_FINE_GRAIN_BUFFER, size, 0);
  if (*out == nullptr) return ZE_RESULT_ERROR_OUT_OF_DEVICE_MEMORY;
  // New memory need not be zeros.
  std::memset(*out, 0xA5, std::min<size_t>(size, 1 << 20));
  AllMemory().Add(*out, size);
  return ZE_RESULT_SUCCESS;
}

}  // namespace

extern "C" {

ze_result_t zeGetGlobalProcAddrTable(ze_api_version_t, ze_global_dditable_t* table) {
  table->pfnInit = [](ze_init_flags_t) {
    return Pocl::Get().context != nullptr ? ZE_RESULT_SUCCESS : ZE_RESULT_ERROR_UNINITIALIZED;
  };
  return ZE_RESULT_SUCCESS;
}

ze_result_t zeGetDriverProcAddrTable(ze_api_version_t, ze_driver_dditable_t* table) {
  table->pfnGet = ListOnly<ze_driver_handle_t>;
  table->pfnGetApiVersion = [](ze_driver_handle_t, ze_api_version_t* version) {
    *version = ZE_API_VERSION_1_3;
    return ZE_RESULT_SUCCESS;
  };
  table->pfnGetProperties = [](ze_driver_handle_t, ze_driver_properties_t* out) {
    out->driverVersion = 1;
    return ZE_RESULT_SUCCESS;
  };
  table->pfnGetExtensionProperties = [](ze_driver_handle_t, uint32_t* count,
                                        ze_driver_extension_properties_t*) {
    *count = 0;
    return ZE_RESULT_SUCCESS;
  };
  return ZE_RESULT_SUCCESS;
}

ze_result_t zeGetDeviceProcAddrTable(ze_api_version_t, ze_device_dditable_t* table) {
  table->pfnGet = [](ze_driver_handle_t, uint32_t* count, ze_device_handle_t* out) {
    return ListOnly(count, out);
  };
  table->pfnGetProperties = DescribeDevice;
  table->pfnGetCommandQueueGroupProperties = DescribeQueues;
  table->pfnGetComputeProperties = [](ze_device_handle_t, ze_device_compute_properties_t* out) {
    return Tell(out, {ZE_STRUCTURE_TYPE_DEVICE_COMPUTE_PROPERTIES,
                      nullptr,
                      kMaxGroupSize,
                      kMaxGroupSize,
                      kMaxGroupSize,
                      kMaxGroupSize,
                      INT32_MAX,
                      65535,
                      65535,
                      kMaxLocalBytes,
                      1,
                      {1}});
  };
  table->pfnGetModuleProperties = [](ze_device_handle_t, ze_device_module_properties_t* out) {
    return Tell(out, {ZE_STRUCTURE_TYPE_DEVICE_MODULE_PROPERTIES, nullptr, ZE_MAKE_VERSION(1, 2),
                      ZE_DEVICE_MODULE_FLAG_FP64});
  };
  table->pfnGetMemoryProperties = [](ze_device_handle_t, uint32_t* count,
                                     ze_device_memory_properties_t*) {
    *count = 0;
    return ZE_RESULT_SUCCESS;
  };
  table->pfnPciGetPropertiesExt = [](ze_device_handle_t, ze_pci_ext_properties_t*) {
    return ZE_RESULT_ERROR_UNSUPPORTED_FEATURE;
  };
  return ZE_RESULT_SUCCESS;
}

ze_result_t zeGetContextProcAddrTable(ze_api_version_t, ze_context_dditable_t* table) {
  table->pfnCreate = [](ze_driver_handle_t, const ze_context_desc_t*, ze_context_handle_t* out) {
    return Give(out, new ZeObject);
  };
  table->pfnDestroy = [](ze_context_handle_t context) {
    delete &As<ZeObject>(context);
    return ZE_RESULT_SUCCESS;
  };
  return ZE_RESULT_SUCCESS;
}

ze_result_t zeGetMemProcAddrTable(ze_api_version_t, ze_mem_dditable_t* table) {
  table->pfnAllocDevice = [](ze_context_handle_t, const ze_device_mem_alloc_desc_t*, size_t size,
                             size_t alignment, ze_device_handle_t,
                             void** out) { return AllocateShared(size, alignment, out); };
  table->pfnAllocHost = [](ze_context_handle_t, const ze_host_mem_alloc_desc_t*, size_t size,
                           size_t alignment,
                           void** out) { return AllocateShared(size, alignment, out); };
  table->pfnFree = [](ze_context_handle_t, void* memory) {
    AllMemory().Remove(memory);
    Pocl::Get().clSVMFree(Pocl::Get().context, memory);
    return ZE_RESULT_SUCCESS;
  };
  return ZE_RESULT_SUCCESS;
}

// The loader takes no driver that lacks one of these.
#define ACCELD_EMPTY_TABLE(Name, type)                                                \
  ze_result_t zeGet##Name##ProcAddrTable(ze_api_version_t, ze_##type##_dditable_t*) { \
    return ZE_RESULT_SUCCESS;                                                         \
  }
ACCELD_EMPTY_TABLE(CommandQueue, command_queue)
ACCELD_EMPTY_TABLE(Fence, fence)
ACCELD_EMPTY_TABLE(Image, image)
ACCELD_EMPTY_TABLE(PhysicalMem, physical_mem)
ACCELD_EMPTY_TABLE(Sampler, sampler)
ACCELD_EMPTY_TABLE(VirtualMem, virtual_mem)

}  // extern "C"
}  // namespace acceld::test

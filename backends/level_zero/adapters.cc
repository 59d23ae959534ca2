#include "backends/level_zero/adapters.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "absl/strings/str_cat.h"
#include "backends/describe.h"
#include "base/api/errors.h"
#include "base/api/extent.h"
#include "base/api/names.h"

namespace acceld::backend::level_zero {
namespace {

// Calls `function` for the count, and again for the items, each of which begins as `blank`.
template <typename Item, typename Function, typename... Handles>
std::vector<Item> List(const Item& blank, Function function, Handles... handles) {
  uint32_t count = 0;
  if (function(handles..., &count, nullptr) != ZE_RESULT_SUCCESS || count == 0) return {};
  std::vector<Item> items(count, blank);
  if (function(handles..., &count, items.data()) != ZE_RESULT_SUCCESS) return {};
  items.resize(count);
  return items;
}

v1::DeviceType TypeOf(const Adapter& adapter) {
  if (adapter.properties.type == ZE_DEVICE_TYPE_VPU) return v1::DEVICE_TYPE_NPU;
  if (adapter.properties.type == ZE_DEVICE_TYPE_CPU) return v1::DEVICE_TYPE_SOFTWARE;
  return (adapter.properties.flags & ZE_DEVICE_PROPERTY_FLAG_INTEGRATED) != 0
             ? v1::DEVICE_TYPE_INTEGRATED_GPU
             : v1::DEVICE_TYPE_DISCRETE_GPU;
}

// False if it is of no use.
bool Inspect(const Api& api, Adapter& adapter) {
  api.zeDriverGetApiVersion(adapter.driver, &adapter.api_version);
  api.zeDriverGetProperties(adapter.driver, &adapter.driver_properties);
  api.zeDeviceGetComputeProperties(adapter.device, &adapter.compute);
  api.zeDeviceGetModuleProperties(adapter.device, &adapter.modules);
  const auto groups =
      List(ze_command_queue_group_properties_t{ZE_STRUCTURE_TYPE_COMMAND_QUEUE_GROUP_PROPERTIES},
           api.zeDeviceGetCommandQueueGroupProperties, adapter.device);
  const auto group = std::ranges::find_if(groups, [](const auto& candidate) {
    constexpr auto kWanted =
        ZE_COMMAND_QUEUE_GROUP_PROPERTY_FLAG_COMPUTE | ZE_COMMAND_QUEUE_GROUP_PROPERTY_FLAG_COPY;
    return (candidate.flags & kWanted) == kWanted &&
           candidate.maxMemoryFillPatternSize >= sizeof(uint32_t);
  });
  adapter.queue_group = group - groups.begin();
  // Otherwise the length of a tick comes in whole nanoseconds, which is up to 0.4% short.
  if (adapter.api_version >= ZE_API_VERSION_1_2)
    adapter.properties.stype = ZE_STRUCTURE_TYPE_DEVICE_PROPERTIES_1_2;
  return group != groups.end() &&
         api.zeDeviceGetProperties(adapter.device, &adapter.properties) == ZE_RESULT_SUCCESS;
}

void DescribeLimits(const Adapter& adapter, v1::DeviceLimits& limits) {
  const ze_device_compute_properties_t& compute = adapter.compute;
  limits.set_max_buffer_bytes(adapter.properties.maxMemAllocSize);
  limits.set_max_allocations(1 << 20);
  limits.set_allocation_granularity(256);
  *limits.mutable_max_grid() =
      ToDim3({compute.maxGroupCountX, compute.maxGroupCountY, compute.maxGroupCountZ});
  *limits.mutable_max_block() =
      ToDim3({compute.maxGroupSizeX, compute.maxGroupSizeY, compute.maxGroupSizeZ});
  limits.set_max_block_threads(compute.maxTotalGroupSize);
  limits.set_max_shared_bytes(compute.maxSharedLocalMemory);
  limits.set_subgroup_size(compute.subGroupSizes[0]);
}

void DescribeKernels(const Adapter& adapter, bool has_compiler, v1::Device& device) {
  // An NPU's driver takes only whole networks.
  if (adapter.modules.spirvVersionSupported == 0) return;
  if (has_compiler) device.add_kernel_formats(v1::KERNEL_FORMAT_OPENCL);
  device.add_kernel_formats(v1::KERNEL_FORMAT_OPENCL_SPIRV);
  device.add_kernel_formats(v1::KERNEL_FORMAT_ZEBIN);
  AddCommonNumberFormats(device, (adapter.modules.flags & ZE_DEVICE_MODULE_FLAG_FP64) != 0);
  if ((adapter.modules.flags & ZE_DEVICE_MODULE_FLAG_FP16) != 0)
    device.add_number_formats(v1::NUMBER_FORMAT_F16);
}

}  // namespace

absl::StatusOr<std::vector<Adapter>> ListAdapters(const Api& api) {
  std::vector<Adapter> adapters;
  size_t seen = 0;
  for (ze_driver_handle_t driver : List(ze_driver_handle_t(), api.zeDriverGet)) {
    for (ze_device_handle_t device : List(ze_device_handle_t(), api.zeDeviceGet, driver)) {
      ++seen;
      if (Adapter adapter{driver, device}; Inspect(api, adapter)) adapters.push_back(adapter);
    }
  }
  if (adapters.empty())
    return Unavailable("none of ", seen, " devices can compute, copy and fill on one queue");
  std::ranges::stable_sort(adapters, {}, TypeOf);
  return adapters;
}

v1::Device Describe(const Api& api, const Adapter& adapter, bool has_compiler) {
  const ze_device_properties_t& properties = adapter.properties;
  v1::Device device;
  device.set_type(TypeOf(adapter));
  device.set_model(static_cast<const char*>(properties.name));
  device.set_vendor(VendorName(properties.vendorId));
  device.set_uuid(FormatUuid(properties.uuid.id));
  if (ze_pci_ext_properties_t pci{ZE_STRUCTURE_TYPE_PCI_EXT_PROPERTIES};
      adapter.api_version >= ZE_API_VERSION_1_3 &&
      api.zeDevicePciGetPropertiesExt(adapter.device, &pci) == ZE_RESULT_SUCCESS) {
    device.set_pci_address(
        PciAddress(pci.address.domain, pci.address.bus, pci.address.device, pci.address.function));
  }
  device.set_driver_version(absl::StrCat(adapter.driver_properties.driverVersion));
  device.set_architecture(absl::StrCat("level_zero", ZE_MAJOR_VERSION(adapter.api_version), ".",
                                       ZE_MINOR_VERSION(adapter.api_version)));
  device.set_compute_units(properties.numSlices * properties.numSubslicesPerSlice);
  device.set_coherent_memory(true);
  device.set_device_addresses(true);
  if (device.type() != v1::DEVICE_TYPE_SOFTWARE)
    device.set_worker_overhead_bytes(kGraphicsWorkerBytes);
  if (properties.timerResolution > 0) device.add_features(v1::FEATURE_TIMESTAMPS);
  // Buffers come from the first memory.
  const auto memories =
      List(ze_device_memory_properties_t{ZE_STRUCTURE_TYPE_DEVICE_MEMORY_PROPERTIES},
           api.zeDeviceGetMemoryProperties, adapter.device);
  AddHeaps(device, memories.empty() ? 0 : memories[0].totalSize);
  DescribeLimits(adapter, *device.mutable_limits());
  DescribeKernels(adapter, has_compiler, device);
  return device;
}

}  // namespace acceld::backend::level_zero

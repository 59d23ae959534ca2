#include "backends/cuda/describe.h"

#include <array>
#include <cstddef>
#include <cstdint>
#include <utility>

#include "absl/strings/str_cat.h"
#include "backends/cuda/arrays.h"
#include "backends/cuda/blas.h"
#include "backends/cuda/memory.h"
#include "backends/cuda/stacks.h"
#include "backends/describe.h"
#include "base/api/extent.h"
#include "base/api/names.h"
#include "base/status_macros.h"

namespace acceld::backend::cuda {
namespace {

void DescribeLimits(const Api& api, CUdevice handle, v1::DeviceLimits& limits) {
  const auto get = [&](CUdevice_attribute attribute) -> uint32_t {
    return api.Attribute(handle, attribute);
  };
  limits.set_max_allocations(1 << 20);
  limits.set_allocation_granularity(kAllocationGranularity);
  *limits.mutable_max_grid() =
      ToDim3({get(CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X), get(CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Y),
              get(CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Z)});
  *limits.mutable_max_block() =
      ToDim3({get(CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_X), get(CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Y),
              get(CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Z)});
  limits.set_max_block_threads(get(CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK));
  limits.set_max_shared_bytes(get(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN));
  limits.set_subgroup_size(get(CU_DEVICE_ATTRIBUTE_WARP_SIZE));
  limits.set_max_unit_threads(get(CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR));
}

void DescribeFeatures(const Api& api, CUdevice handle, v1::Device& device) {
  for (const auto& [attribute, feature] :
       {std::pair(CU_DEVICE_ATTRIBUTE_CLUSTER_LAUNCH, v1::FEATURE_CLUSTERS),
        {CU_DEVICE_ATTRIBUTE_COOPERATIVE_LAUNCH, v1::FEATURE_COOPERATIVE_LAUNCH},
        {CU_DEVICE_ATTRIBUTE_TENSOR_MAP_ACCESS_SUPPORTED, v1::FEATURE_TENSOR_MAPS}}) {
    if (api.Attribute(handle, attribute) != 0) device.add_features(feature);
  }
  if (Blas::Exists(api, handle)) device.add_features(v1::FEATURE_GEMM);
  for (const auto feature : {v1::FEATURE_SYMBOLS, v1::FEATURE_OCCUPANCY, v1::FEATURE_TIMESTAMPS,
                             v1::FEATURE_MEMORY_IMPORT}) {
    device.add_features(feature);
  }
}

}  // namespace

std::string Architecture(const Api& api, CUdevice device) {
  return absl::StrCat("sm_", api.Attribute(device, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR),
                      api.Attribute(device, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR));
}

absl::StatusOr<std::string> UuidOf(const Api& api, CUdevice device) {
  CUuuid uuid{};
  RETURN_IF_ERROR(api.Check(api.cuDeviceGetUuid(&uuid, device), "cuDeviceGetUuid"));
  return FormatUuid(uuid.bytes);
}

absl::StatusOr<v1::Device> Describe(const Api& api, CUdevice handle) {
  const auto get = [&](CUdevice_attribute attribute) { return api.Attribute(handle, attribute); };
  std::array<char, 256> model{};
  size_t memory = 0;
  RETURN_IF_ERROR(
      api.Check(api.cuDeviceGetName(model.data(), model.size() - 1, handle), "cuDeviceGetName"));
  RETURN_IF_ERROR(api.Check(api.cuDeviceTotalMem(&memory, handle), "cuDeviceTotalMem"));

  const bool integrated = get(CU_DEVICE_ATTRIBUTE_INTEGRATED) != 0;
  v1::Device device;
  device.set_type(integrated ? v1::DEVICE_TYPE_INTEGRATED_GPU : v1::DEVICE_TYPE_DISCRETE_GPU);
  device.set_model(model.data());
  device.set_vendor("NVIDIA");
  ASSIGN_OR_RETURN(*device.mutable_uuid(), UuidOf(api, handle));
  device.set_pci_address(PciAddress(get(CU_DEVICE_ATTRIBUTE_PCI_DOMAIN_ID),
                                    get(CU_DEVICE_ATTRIBUTE_PCI_BUS_ID),
                                    get(CU_DEVICE_ATTRIBUTE_PCI_DEVICE_ID), 0));
  device.set_driver_version(
      absl::StrCat("CUDA ", api.version / 1000, ".", api.version % 1000 / 10));
  device.set_architecture(Architecture(api, handle));
  device.set_compute_units(get(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT));
  device.set_unified_memory(integrated);
  device.set_coherent_memory(true);
  device.set_device_addresses(true);
  device.set_worker_overhead_bytes(Stacks::EstimateContextBytes(api, handle));
  device.set_cache_bytes(get(CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE));
  DescribeFeatures(api, handle, device);
  if (integrated) {
    AddHostHeap(device, {v1::MEMORY_TYPE_DEVICE_LOCAL});
  } else {
    AddHeap(device, device.uuid(), memory, {v1::MEMORY_TYPE_DEVICE_LOCAL});
  }
  if (get(CU_DEVICE_ATTRIBUTE_CONCURRENT_MANAGED_ACCESS) != 0) {
    device.mutable_heaps(0)->add_memory_types(v1::MEMORY_TYPE_UNIFIED);
  }
  AddHostHeap(device, {v1::MEMORY_TYPE_HOST_VISIBLE, v1::MEMORY_TYPE_HOST_CACHED});
  DescribeLimits(api, handle, *device.mutable_limits());
  DescribeImages(api, handle, device);
  device.mutable_limits()->set_max_buffer_bytes(memory);

  AddCommonNumberFormats(device);
  device.add_number_formats(v1::NUMBER_FORMAT_F16);
  if (get(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) >= 8) {
    device.add_number_formats(v1::NUMBER_FORMAT_BF16);
  }
  for (const auto format :
       {v1::KERNEL_FORMAT_PTX, v1::KERNEL_FORMAT_CUBIN, v1::KERNEL_FORMAT_FATBIN}) {
    device.add_kernel_formats(format);
  }
  return device;
}

}  // namespace acceld::backend::cuda

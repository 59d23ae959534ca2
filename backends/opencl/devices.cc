#include "backends/opencl/devices.h"

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <string_view>
#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "backends/describe.h"
#include "backends/handle.h"
#include "backends/opencl/amd_address.h"
#include "backends/opencl/image.h"
#include "backends/uuids.h"
#include "base/api/errors.h"
#include "base/api/extent.h"
#include "base/api/names.h"
#include "base/status_macros.h"
#include "base/text.h"

namespace acceld::backend::opencl {
namespace {

// An estimate. NVIDIA's driver makes a CUDA context, which takes about this on its largest GPUs.
constexpr uint64_t kGpuContextBytes = 512 * kMiB;

bool HasExtension(const Context& context, std::string_view name) {
  return absl::StrContains(absl::StrCat(" ", context.Info<std::string>(CL_DEVICE_EXTENSIONS), " "),
                           absl::StrCat(" ", name, " "));
}

v1::DeviceType TypeOf(const Context& context) {
  if ((context.Info<cl_device_type>(CL_DEVICE_TYPE) & CL_DEVICE_TYPE_CPU) != 0)
    return v1::DEVICE_TYPE_SOFTWARE;
  return context.Info<cl_bool>(CL_DEVICE_HOST_UNIFIED_MEMORY) != 0 ? v1::DEVICE_TYPE_INTEGRATED_GPU
                                                                   : v1::DEVICE_TYPE_DISCRETE_GPU;
}

// "1.2", from "OpenCL 1.2 ...".
std::string VersionOf(const Context& context) {
  return (context.Info<std::string>(CL_DEVICE_VERSION) + "       ").substr(7, 3);
}

void DescribeIdentity(std::span<const Context> all, size_t index, v1::Device& device) {
  const Context& context = all[index];
  device.set_type(TypeOf(context));
  device.set_model(context.Info<std::string>(CL_DEVICE_NAME));
  if (HasExtension(context, "cl_amd_device_attribute_query")) {
    // AMD's name for a device is only its architecture.
    const auto board = context.Info<std::string>(CL_DEVICE_BOARD_NAME_AMD);
    if (!board.empty()) device.set_model(board);
  }
  device.set_vendor(context.Info<std::string>(CL_DEVICE_VENDOR));
  device.set_driver_version(absl::StrCat(PlatformInfo(context, CL_PLATFORM_NAME), " ",
                                         context.Info<std::string>(CL_DRIVER_VERSION)));
  device.set_architecture("opencl" + VersionOf(context));
  if (HasExtension(context, "cl_khr_pci_bus_info")) {
    const auto pci = context.Info<cl_device_pci_bus_info_khr>(CL_DEVICE_PCI_BUS_INFO_KHR);
    device.set_pci_address(
        PciAddress(pci.pci_domain, pci.pci_bus, pci.pci_device, pci.pci_function));
  } else {
    device.set_pci_address(AmdPciAddress(all, index));
  }
  using Uuid = std::array<char, CL_UUID_SIZE_KHR>;
  const Uuid uuid =
      HasExtension(context, "cl_khr_device_uuid") ? context.Info<Uuid>(CL_DEVICE_UUID_KHR) : Uuid();
  if (uuid != Uuid()) device.set_uuid(FormatUuid(uuid.data()));
}

void DescribeLimits(const Context& context, v1::DeviceLimits& limits) {
  const auto [x, y, z] = context.Info<std::array<size_t, 3>>(CL_DEVICE_MAX_WORK_ITEM_SIZES);
  limits.set_max_buffer_bytes(context.Info<cl_ulong>(CL_DEVICE_MAX_MEM_ALLOC_SIZE));
  limits.set_max_allocations(1 << 20);
  limits.set_allocation_granularity(256);
  // OpenCL names no limit. These are CUDA's.
  *limits.mutable_max_grid() = ToDim3({INT32_MAX, 65535, 65535});
  *limits.mutable_max_block() = ToDim3(Narrow({x, y, z}));
  limits.set_max_block_threads(context.Info<size_t>(CL_DEVICE_MAX_WORK_GROUP_SIZE));
  limits.set_max_shared_bytes(context.Info<cl_ulong>(CL_DEVICE_LOCAL_MEM_SIZE));
  limits.set_max_storage_binding_bytes(limits.max_buffer_bytes());
  limits.set_storage_offset_alignment(context.Info<cl_uint>(CL_DEVICE_MEM_BASE_ADDR_ALIGN) / 8);
}

v1::Device DescribeOne(std::span<const Context> all, size_t index) {
  const Context& context = all[index];
  v1::Device device;
  DescribeIdentity(all, index, device);
  DescribeLimits(context, *device.mutable_limits());
  AddHeaps(device, context.Info<cl_ulong>(CL_DEVICE_GLOBAL_MEM_SIZE));
  device.set_compute_units(context.Info<cl_uint>(CL_DEVICE_MAX_COMPUTE_UNITS));
  device.set_cache_bytes(context.Info<cl_ulong>(CL_DEVICE_GLOBAL_MEM_CACHE_SIZE));
  if (device.type() == v1::DEVICE_TYPE_DISCRETE_GPU)
    device.set_worker_overhead_bytes(kGpuContextBytes);
  AddCommonNumberFormats(device, context.Info<cl_bitfield>(CL_DEVICE_DOUBLE_FP_CONFIG) != 0);
  if (HasExtension(context, "cl_khr_fp16")) device.add_number_formats(v1::NUMBER_FORMAT_F16);
  // On a GPU, a context takes time and much memory.
  const auto open =
      device.type() == v1::DEVICE_TYPE_SOFTWARE ? OpenContext(context) : Unavailable("");
  DescribeImages(open.ok() ? *open : context, device);
  device.add_features(v1::FEATURE_GLOBAL_OFFSET);
  device.add_features(v1::FEATURE_TIMESTAMPS);
  device.add_kernel_formats(v1::KERNEL_FORMAT_OPENCL);
  if (context.api.clCreateProgramWithIL != nullptr && VersionOf(context) >= "2.1" &&
      absl::StrContains(context.Info<std::string>(CL_DEVICE_IL_VERSION), "SPIR-V")) {
    device.add_kernel_formats(v1::KERNEL_FORMAT_OPENCL_SPIRV);
  }
  return device;
}

}  // namespace

std::string PlatformInfo(const Context& context, cl_platform_info name) {
  return Ask<std::string>(context.api.clGetPlatformInfo,
                          context.Info<cl_platform_id>(CL_DEVICE_PLATFORM), name);
}

std::vector<v1::Device> Describe(std::span<const Context> all) {
  std::vector<v1::Device> devices(all.size());
  for (size_t index = 0; index < all.size(); ++index) devices[index] = DescribeOne(all, index);
  FillInUuids("opencl", devices);
  return devices;
}

absl::StatusOr<std::vector<Context>> ListDevices() {
  constexpr cl_uint kMost = 64;
  std::vector<Context> found;
  ASSIGN_OR_RETURN(const Api api, Api::Load());
  std::array<cl_platform_id, kMost> platforms{};
  cl_uint count = 0;
  if (api.clGetPlatformIDs(kMost, platforms.data(), &count) != CL_SUCCESS || count == 0)
    return Unavailable(
        "the loader finds no driver; install one that lists itself in /etc/OpenCL/vendors");
  for (cl_platform_id platform : std::span(platforms).first(std::min(count, kMost))) {
    std::array<cl_device_id, kMost> devices{};
    api.clGetDeviceIDs(platform, CL_DEVICE_TYPE_ALL, kMost, devices.data(), nullptr);
    for (cl_device_id device : devices) {
      Context context{api, device};
      if (device != nullptr && VersionOf(context) >= "1.2" &&
          context.Info<cl_bool>(CL_DEVICE_AVAILABLE) != 0 &&
          context.Info<cl_bool>(CL_DEVICE_COMPILER_AVAILABLE) != 0) {
        found.push_back(std::move(context));
      }
    }
  }
  std::ranges::stable_sort(found, {}, TypeOf);
  if (!found.empty()) return found;
  return Unavailable("none of ", count, " drivers has a device with OpenCL 1.2 and a compiler");
}

absl::StatusOr<Context> OpenContext(const Context& listed) {
  Context context{listed.api, listed.device};
  const std::array<cl_context_properties, 3> properties = {
      CL_CONTEXT_PLATFORM, context.Info<cl_context_properties>(CL_DEVICE_PLATFORM), 0};
  cl_int result = CL_SUCCESS;
  context.handle = Own(
      context.api.clCreateContext(properties.data(), 1, &context.device, nullptr, nullptr, &result),
      context.api.clReleaseContext);
  RETURN_IF_ERROR(Check(result, "clCreateContext"));
  return context;
}

}  // namespace acceld::backend::opencl

// A layer for the OpenCL loader, named in $OPENCL_LAYERS, that makes each device answer as one of
// ROCm's driver does: a GPU with no UUID, whose address 03:00.0 only AMD's own query tells.
#define CL_TARGET_OPENCL_VERSION 300
#include <CL/cl.h>
#include <CL/cl_ext.h>
#include <CL/cl_icd.h>
#include <CL/cl_layer.h>
#include <CL/cl_platform.h>

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <string_view>

namespace {

const cl_icd_dispatch* below = nullptr;

template <typename Value>
cl_int Answer(const Value& value, size_t size, void* out, size_t* needed) {
  if (needed != nullptr) *needed = sizeof(value);
  if (out == nullptr) return CL_SUCCESS;
  if (size < sizeof(value)) return CL_INVALID_VALUE;
  std::memcpy(out, &value, sizeof(value));
  return CL_SUCCESS;
}

cl_int GetDeviceInfo(cl_device_id device, cl_device_info name, size_t size, void* out,
                     size_t* needed) {
  switch (name) {
    case CL_DEVICE_TYPE:
      return Answer(cl_device_type{CL_DEVICE_TYPE_GPU}, size, out, needed);
    case CL_DEVICE_HOST_UNIFIED_MEMORY:
      return Answer(cl_bool{CL_FALSE}, size, out, needed);
    case CL_DEVICE_NAME:
      return Answer(std::to_array("gfx942:sramecc+:xnack-"), size, out, needed);
    case CL_DEVICE_BOARD_NAME_AMD:
      return Answer(std::to_array("Test board"), size, out, needed);
    case CL_DEVICE_EXTENSIONS:
      return Answer(std::to_array("cl_khr_fp64 cl_amd_device_attribute_query "), size, out, needed);
    case CL_DEVICE_TOPOLOGY_AMD: {
      // The kind of bus is first, and the bus, the device and the function are last.
      std::array<uint8_t, 24> topology = {1};
      topology[21] = 3;
      return Answer(topology, size, out, needed);
    }
    default:
      return below->clGetDeviceInfo(device, name, size, out, needed);
  }
}

cl_int GetDeviceIds(cl_platform_id platform, cl_device_type type, cl_uint most,
                    cl_device_id* devices, cl_uint* count) {
  const char* visible = std::getenv("GPU_DEVICE_ORDINAL");  // NOLINT(concurrency-mt-unsafe)
  if (visible != nullptr && std::string_view(visible) != "0") return CL_DEVICE_NOT_FOUND;
  return below->clGetDeviceIDs(platform, type, most, devices, count);
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming,readability-inconsistent-declaration-parameter-name):
// OpenCL chooses the names.
cl_int clGetLayerInfo(cl_layer_info name, size_t size, void* out, size_t* needed) {
  if (name != CL_LAYER_API_VERSION) return CL_INVALID_VALUE;
  return Answer(cl_layer_api_version{CL_LAYER_API_VERSION_100}, size, out, needed);
}

cl_int clInitLayer(cl_uint entries, const cl_icd_dispatch* target, cl_uint* own_entries,
                   const cl_icd_dispatch** own) {
  static const cl_icd_dispatch calls = {.clGetDeviceIDs = GetDeviceIds,
                                        .clGetDeviceInfo = GetDeviceInfo};
  below = target;
  *own = &calls;
  *own_entries = std::min<cl_uint>(entries, sizeof(calls) / sizeof(void*));
  return CL_SUCCESS;
}
// NOLINTEND(readability-identifier-naming,readability-inconsistent-declaration-parameter-name)

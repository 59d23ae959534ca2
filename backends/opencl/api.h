// OpenCL's loader, opened at run time. Thread-safe.
#pragma once

// Of later versions, only what a device says that it has is used.
#define CL_TARGET_OPENCL_VERSION 300
#define CL_USE_DEPRECATED_OPENCL_1_2_APIS
#include <CL/cl_ext.h>

#include <cstddef>
#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "backends/handle.h"
#include "base/os/dynamic_library.h"

namespace acceld::backend::opencl {

#define ACCELD_OPENCL_FUNCTIONS(X) \
  X(clBuildProgram)                \
  X(clCreateBuffer)                \
  X(clCreateCommandQueue)          \
  X(clCreateContext)               \
  X(clCreateImage)                 \
  X(clCreateKernel)                \
  X(clCreateProgramWithBinary)     \
  X(clCreateProgramWithSource)     \
  X(clCreateSampler)               \
  X(clCreateSubBuffer)             \
  X(clEnqueueBarrierWithWaitList)  \
  X(clEnqueueCopyBuffer)           \
  X(clEnqueueCopyBufferRect)       \
  X(clEnqueueCopyBufferToImage)    \
  X(clEnqueueCopyImageToBuffer)    \
  X(clEnqueueFillBuffer)           \
  X(clEnqueueMapBuffer)            \
  X(clEnqueueMarkerWithWaitList)   \
  X(clEnqueueNDRangeKernel)        \
  X(clEnqueueReadBuffer)           \
  X(clEnqueueReadImage)            \
  X(clEnqueueWriteBuffer)          \
  X(clEnqueueWriteImage)           \
  X(clFinish)                      \
  X(clFlush)                       \
  X(clGetDeviceIDs)                \
  X(clGetDeviceInfo)               \
  X(clGetEventInfo)                \
  X(clWaitForEvents)               \
  X(clGetEventProfilingInfo)       \
  X(clGetKernelArgInfo)            \
  X(clGetKernelInfo)               \
  X(clGetKernelWorkGroupInfo)      \
  X(clGetPlatformIDs)              \
  X(clGetPlatformInfo)             \
  X(clGetProgramBuildInfo)         \
  X(clGetProgramInfo)              \
  X(clGetSupportedImageFormats)    \
  X(clReleaseCommandQueue)         \
  X(clReleaseContext)              \
  X(clReleaseEvent)                \
  X(clReleaseKernel)               \
  X(clReleaseMemObject)            \
  X(clReleaseProgram)              \
  X(clReleaseSampler)              \
  X(clSetKernelArg)

struct Api {
  static absl::StatusOr<Api> Load();

  ACCELD_OPENCL_FUNCTIONS(ACCELD_DECLARE)
  // Null in a loader from before OpenCL 2.1.
  ACCELD_DECLARE(clCreateProgramWithIL)
};

template <typename Raw>
using Owned = Handle<Raw, cl_int>;

absl::Status Check(cl_int result, std::string_view call);

// What one of the clGet...Info functions answers. Zeros, or no text, if it does not.
template <typename Value, typename Function, typename... Handles>
Value Ask(Function function, Handles... handles) {
  Value value{};
  if constexpr (std::is_same_v<Value, std::string>) {
    size_t size = 0;
    function(handles..., 0, nullptr, &size);
    value.resize(size);
    function(handles..., size, value.data(), nullptr);
    value.resize(std::min(size, value.find('\0')));
  } else {
    // NOLINTNEXTLINE(bugprone-sizeof-expression): a handle is a pointer.
    function(handles..., sizeof(value), static_cast<void*>(&value), nullptr);
  }
  return value;
}

// One device, and once it is open, its context.
struct Context {
  template <typename Value>
  Value Info(cl_device_info name) const {
    return Ask<Value>(api.clGetDeviceInfo, device, name);
  }

  Api api;
  cl_device_id device = nullptr;
  Owned<cl_context> handle;
};

}  // namespace acceld::backend::opencl

// PoCL, on which the Level Zero test driver keeps its memory and runs its kernels. Thread-safe.
#pragma once

#define CL_TARGET_OPENCL_VERSION 300
#include <CL/cl.h>

#include <array>
#include <string_view>

#include "absl/status/status.h"
#include "backends/runtime_library.h"
#include "base/os/dynamic_library.h"

namespace acceld::test {

#define ACCELD_POCL_FUNCTIONS(X)        \
  X(clBuildProgram)                     \
  X(clCreateCommandQueueWithProperties) \
  X(clCreateContext)                    \
  X(clCreateKernel)                     \
  X(clCreateProgramWithIL)              \
  X(clEnqueueNDRangeKernel)             \
  X(clFinish)                           \
  X(clGetDeviceIDs)                     \
  X(clGetKernelArgInfo)                 \
  X(clGetKernelInfo)                    \
  X(clGetKernelWorkGroupInfo)           \
  X(clGetPlatformIDs)                   \
  X(clGetPlatformInfo)                  \
  X(clGetProgramBuildInfo)              \
  X(clReleaseCommandQueue)              \
  X(clReleaseKernel)                    \
  X(clReleaseProgram)                   \
  X(clSVMAlloc)                         \
  X(clSVMFree)                          \
  X(clSetKernelArg)                     \
  X(clSetKernelArgSVMPointer)

struct Pocl {
  // Its context is null if PoCL is missing.
  static const Pocl& Get() {
    static const Pocl only = Load();
    return only;
  }

  ACCELD_POCL_FUNCTIONS(ACCELD_DECLARE)
  cl_device_id device = nullptr;
  cl_context context = nullptr;

 private:
  static Pocl Load() {
    Pocl api;
    const auto opened = backend::OpenRuntime({"libOpenCL.so.1"}, "");
    if (!opened.ok()) return api;
    const DynamicLibrary& library = *opened;
    absl::Status bound;
    ACCELD_POCL_FUNCTIONS(ACCELD_BIND)
    std::array<cl_platform_id, 16> platforms{};
    if (bound.ok()) api.clGetPlatformIDs(platforms.size(), platforms.data(), nullptr);
    for (cl_platform_id platform : platforms) {
      std::array<char, 256> name{};
      if (platform != nullptr)
        api.clGetPlatformInfo(platform, CL_PLATFORM_NAME, name.size(), name.data(), nullptr);
      if (std::string_view(name.data()) != "Portable Computing Language") continue;
      api.clGetDeviceIDs(platform, CL_DEVICE_TYPE_CPU, 1, &api.device, nullptr);
      api.context = api.clCreateContext(nullptr, 1, &api.device, nullptr, nullptr, nullptr);
      break;
    }
    return api;
  }
};

}  // namespace acceld::test

// wgpu-native, opened at run time. Thread-safe.
#pragma once

#include <wgpu.h>

#include <bit>
#include <string_view>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "backends/handle.h"
#include "base/os/dynamic_library.h"

namespace acceld::backend::wgpu {

#define ACCELD_WGPU_FUNCTIONS(X)                      \
  X(wgpuAdapterGetInfo)                               \
  X(wgpuAdapterGetLimits)                             \
  X(wgpuAdapterHasFeature)                            \
  X(wgpuAdapterInfoFreeMembers)                       \
  X(wgpuAdapterRelease)                               \
  X(wgpuAdapterRequestDevice)                         \
  X(wgpuBindGroupLayoutRelease)                       \
  X(wgpuBindGroupRelease)                             \
  X(wgpuBufferGetConstMappedRange)                    \
  X(wgpuBufferMapAsync)                               \
  X(wgpuBufferRelease)                                \
  X(wgpuBufferUnmap)                                  \
  X(wgpuCommandBufferRelease)                         \
  X(wgpuCommandEncoderBeginComputePass)               \
  X(wgpuCommandEncoderClearBuffer)                    \
  X(wgpuCommandEncoderCopyBufferToBuffer)             \
  X(wgpuCommandEncoderCopyBufferToTexture)            \
  X(wgpuCommandEncoderCopyTextureToBuffer)            \
  X(wgpuCommandEncoderFinish)                         \
  X(wgpuCommandEncoderRelease)                        \
  X(wgpuComputePassEncoderDispatchWorkgroups)         \
  X(wgpuComputePassEncoderDispatchWorkgroupsIndirect) \
  X(wgpuComputePassEncoderEnd)                        \
  X(wgpuComputePassEncoderRelease)                    \
  X(wgpuComputePassEncoderSetBindGroup)               \
  X(wgpuComputePassEncoderSetPipeline)                \
  X(wgpuComputePassEncoderSetPushConstants)           \
  X(wgpuComputePipelineRelease)                       \
  X(wgpuCreateInstance)                               \
  X(wgpuDeviceCreateBindGroup)                        \
  X(wgpuDeviceCreateBindGroupLayout)                  \
  X(wgpuDeviceCreateBuffer)                           \
  X(wgpuDeviceCreateCommandEncoder)                   \
  X(wgpuDeviceCreateComputePipeline)                  \
  X(wgpuDeviceCreatePipelineLayout)                   \
  X(wgpuDeviceCreateSampler)                          \
  X(wgpuDeviceCreateShaderModule)                     \
  X(wgpuDeviceCreateTexture)                          \
  X(wgpuDeviceGetQueue)                               \
  X(wgpuDevicePoll)                                   \
  X(wgpuDeviceRelease)                                \
  X(wgpuGetVersion)                                   \
  X(wgpuInstanceEnumerateAdapters)                    \
  X(wgpuInstanceRelease)                              \
  X(wgpuPipelineLayoutRelease)                        \
  X(wgpuQueueRelease)                                 \
  X(wgpuQueueSubmitForIndex)                          \
  X(wgpuQueueWriteBuffer)                             \
  X(wgpuQueueWriteTexture)                            \
  X(wgpuSamplerRelease)                               \
  X(wgpuShaderModuleRelease)                          \
  X(wgpuTextureCreateView)                            \
  X(wgpuTextureRelease)                               \
  X(wgpuTextureViewRelease)

struct Api {
  static absl::StatusOr<Api> Load();

  ACCELD_WGPU_FUNCTIONS(ACCELD_DECLARE)
};

template <typename Raw>
using Owned = Handle<Raw, void>;

inline WGPUStringView View(std::string_view text) { return {text.data(), text.size()}; }
inline std::string_view View(WGPUStringView text) {
  if (text.data == nullptr) return {};
  return text.length == WGPU_STRLEN ? text.data : std::string_view(text.data, text.length);
}

// wgpu's own additions to an enum of WebGPU's.
inline WGPUSType Standard(WGPUNativeSType type) { return std::bit_cast<WGPUSType>(type); }
inline WGPUFeatureName Standard(WGPUNativeFeature name) {
  return std::bit_cast<WGPUFeatureName>(name);
}

// wgpu aborts at an error that no callback takes. This one keeps it for the calling thread.
void KeepError(const WGPUDevice* device, WGPUErrorType type, WGPUStringView message, void*, void*);
// The first error of this thread's calls since it last asked. A refusal is InvalidArgument.
absl::Status TakeError();

// An open device.
struct Context : Api {
  WGPULimits limits{};
  Owned<WGPUDevice> device;
  Owned<WGPUQueue> queue;
};

}  // namespace acceld::backend::wgpu

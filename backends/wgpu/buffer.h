// A buffer of a wgpu device. Any thread may make one.
#pragma once

#include <cstdint>
#include <memory>
#include <utility>

#include "absl/status/statusor.h"
#include "backends/backend.h"
#include "backends/handle.h"
#include "backends/wgpu/api.h"
#include "base/api/errors.h"

namespace acceld::backend::wgpu {

class WgpuBuffer final : public Buffer {
 public:
  static constexpr WGPUBufferUsage kEveryUsage = WGPUBufferUsage_CopySrc | WGPUBufferUsage_CopyDst |
                                                 WGPUBufferUsage_Storage | WGPUBufferUsage_Uniform |
                                                 WGPUBufferUsage_Indirect;

  static absl::StatusOr<std::unique_ptr<Buffer>> Create(const Context& context, uint64_t size,
                                                        WGPUBufferUsage usage = kEveryUsage) {
    const WGPUBufferDescriptor descriptor{.usage = usage, .size = size};
    auto handle = Own(context.wgpuDeviceCreateBuffer(context.device.get(), &descriptor),
                      context.wgpuBufferRelease);
    if (!TakeError().ok()) return DriverOutOfMemory(size, 0);
    return std::make_unique<WgpuBuffer>(std::move(handle), size);
  }

  WgpuBuffer(Owned<WGPUBuffer> handle, uint64_t size)
      : Buffer({.size = size, .zeroed = true}), handle_(std::move(handle)) {}

  static WGPUBuffer Of(const Buffer* buffer) {
    return static_cast<const WgpuBuffer*>(buffer)->handle_.get();
  }

 private:
  const Owned<WGPUBuffer> handle_;
};

}  // namespace acceld::backend::wgpu

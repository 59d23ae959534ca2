#include "tests/bench/target.h"

#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "absl/strings/numbers.h"
#include "acceld/v1/device.pb.h"
#include "acceld/v1/program.pb.h"
#include "backends/backend.h"
#include "backends/options.h"
#include "backends/registry.h"
#include "base/api/errors.h"
#include "base/status_macros.h"
#include "tests/bench/direct3d/targets.h"
#include "tests/bench/setup.h"

namespace acceld::bench {

absl::StatusOr<v1::ProgramSource> CounterSource(const v1::Device& device) {
  const std::map<int, std::string_view> sources = {
      {v1::KERNEL_FORMAT_CUDA,
       R"(extern "C" __global__ void count(unsigned* counter) { ++*counter; })"},
      {v1::KERNEL_FORMAT_GLSL, R"(#version 450
         layout(local_size_x = 1) in;
         layout(binding = 0) buffer Counter { uint counter; };
         void main() { ++counter; })"},
      {v1::KERNEL_FORMAT_HIP,
       R"(extern "C" __global__ void count(unsigned* counter) { ++*counter; })"},
      {v1::KERNEL_FORMAT_HLSL,
       "RWStructuredBuffer<uint> counter; [numthreads(1, 1, 1)] void count() { counter[0] += 1; }"},
      {v1::KERNEL_FORMAT_OPENCL, "kernel void count(global uint* counter) { ++*counter; }"},
      {v1::KERNEL_FORMAT_WGSL, R"(@group(0) @binding(0) var<storage, read_write> counter: u32;
         @compute @workgroup_size(1) fn count() { counter += 1; })"},
      {v1::KERNEL_FORMAT_C,
       "ACCELD_KERNEL void count(const acceld_group* g, uint32_t* counter) { ++*counter; }"},
      {v1::KERNEL_FORMAT_DUMMY, "count(buffer) increment"},
  };
  for (const int format : device.kernel_formats()) {
    if (!sources.contains(format)) continue;
    v1::ProgramSource source;
    source.set_format(static_cast<v1::KernelFormat>(format));
    source.set_name("count");
    source.set_code(sources.at(format));
    return source;
  }
  return Unsupported("the benchmark has no kernel for ", device.name());
}

absl::StatusOr<std::string> CounterBinary(const v1::Device& device) {
  // This process may be unable to load the runtime, so that side compiles for itself.
  if (IsDirect3d(device)) return "";
  if (device.backend() == v1::BACKEND_KIND_WEBGPU) return "";  // browser.py has its other side.
  ASSIGN_OR_RETURN(const v1::ProgramSource source, CounterSource(device));
  ASSIGN_OR_RETURN(const uint32_t index, IndexOf(device));
  ASSIGN_OR_RETURN(const auto driver,
                   backend::CreateDriver(device.backend(), backend::Options({})));
  ASSIGN_OR_RETURN(const auto opened, driver->Open(index));
  ASSIGN_OR_RETURN(const backend::Binary binary, opened->Compile(source, *driver));
  return binary.code;
}

absl::StatusOr<uint32_t> IndexOf(const v1::Device& device) {
  uint32_t index = 0;
  if (absl::SimpleAtoi(device.name().substr(device.name().find(':') + 1), &index)) return index;
  return InvalidArgument("device ", device.name(), " has no index");
}

absl::StatusOr<std::unique_ptr<BenchmarkTarget>> OpenTarget(const Setup& setup, bool local) {
  if (setup.side == Side::kAcceld || setup.side == Side::kStock) {
    auto target = setup.side == Side::kStock
                      ? StockTarget(setup)
                      : ClientTarget(local ? setup.local_address : setup.tcp_address, setup.device);
    if (target.ok()) RETURN_IF_ERROR(AwaitWarmWorker(setup));
    return target;
  }
  if (setup.device.backend() == v1::BACKEND_KIND_CUDA) return CudaTarget(setup);
  if (setup.device.backend() == v1::BACKEND_KIND_VULKAN) return VulkanTarget(setup);
  if (setup.device.backend() == v1::BACKEND_KIND_OPENCL) return OpenClTarget(setup);
#ifdef ACCELD_HAS_DIRECT3D
  if (IsDirect3d(setup.device)) {
    ASSIGN_OR_RETURN(const v1::ProgramSource source, CounterSource(setup.device));
    ASSIGN_OR_RETURN(const uint32_t index, IndexOf(setup.device));
    return (setup.device.backend() == v1::BACKEND_KIND_D3D12 ? D3d12Target : D3d11Target)(index,
                                                                                          source);
  }
#endif
  return BackendTarget(setup);
}

}  // namespace acceld::bench

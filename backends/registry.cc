#include "backends/registry.h"

#include <algorithm>
#include <array>
#include <vector>

#include "absl/status/status.h"
#include "absl/strings/str_join.h"
#include "backends/cpu/driver.h"
#include "backends/cuda/nvml.h"
#include "backends/dummy/driver.h"
#include "backends/host_needs.h"
#include "backends/variables.h"
#include "base/api/errors.h"
#include "base/status_macros.h"

#ifndef ACCELD_LEAN
#include "backends/cuda/driver.h"
#include "backends/metal/driver.h"
#include "backends/opencl/driver.h"
#include "backends/opengl/driver.h"
#include "backends/pjrt/driver.h"
#include "backends/qualcomm_npu/driver.h"
#include "backends/vulkan/driver.h"
#include "backends/webgpu/driver.h"
#include "backends/wgpu/driver.h"
#endif
#ifdef ACCELD_HAS_DIRECT3D
#include "backends/d3d11/driver.h"
#include "backends/d3d12/driver.h"
#endif
#ifdef ACCELD_HAS_LEVEL_ZERO
#include "backends/level_zero/driver.h"
#endif
#ifdef ACCELD_HAS_ROCM
#include "backends/rocm/driver.h"
#endif

namespace acceld::backend {

std::span<const Registration> Registrations() {
  // Where one GPU appears under several backends, "auto" takes the earliest here.
  static constexpr auto kAll = std::to_array<Registration>({
#ifndef ACCELD_LEAN
      {v1::BACKEND_KIND_CUDA, true, cuda::CreateDriver},
#ifdef ACCELD_HAS_ROCM
      {v1::BACKEND_KIND_ROCM, true, rocm::CreateDriver},
#else
      {v1::BACKEND_KIND_ROCM, true, nullptr},
#endif
#ifdef ACCELD_HAS_LEVEL_ZERO
      {v1::BACKEND_KIND_LEVEL_ZERO, true, level_zero::CreateDriver},
#else
      {v1::BACKEND_KIND_LEVEL_ZERO, true, nullptr},
#endif
      {v1::BACKEND_KIND_VULKAN, true, vulkan::CreateDriver},
      {v1::BACKEND_KIND_OPENCL, true, opencl::CreateDriver},
      {v1::BACKEND_KIND_OPENGL, true, opengl::CreateDriver},
      {v1::BACKEND_KIND_WGPU, true, wgpu::CreateDriver},
#ifdef ACCELD_HAS_DIRECT3D
      {v1::BACKEND_KIND_D3D12, true, d3d12::CreateDriver, "libvkd3d-shader.so.1"},
      {v1::BACKEND_KIND_D3D11, true, d3d11::CreateDriver, "libdxvk_d3d11.so.0"},
#else
      {v1::BACKEND_KIND_D3D12, true, nullptr},
      {v1::BACKEND_KIND_D3D11, true, nullptr},
#endif
      {v1::BACKEND_KIND_TPU, true, pjrt::CreateTpuDriver},
      {v1::BACKEND_KIND_NEURON, true, pjrt::CreateNeuronDriver},
      {v1::BACKEND_KIND_PJRT, true, pjrt::CreateDriver},
      {v1::BACKEND_KIND_QUALCOMM_NPU, true, qualcomm_npu::CreateDriver},
      {v1::BACKEND_KIND_METAL, false, metal::CreateDriver, nullptr, true,
       "it has never run on a Mac, only on a test double; `accelctl selftest metal` checks one"},
      {v1::BACKEND_KIND_WEBGPU, false, webgpu::CreateDriver, nullptr, true},
      {v1::BACKEND_KIND_WEBCODECS, false, webgpu::CreateVideoDriver, nullptr, true},
#endif
      {v1::BACKEND_KIND_CPU, true, cpu::CreateDriver},
      {v1::BACKEND_KIND_DUMMY, false, dummy::CreateDriver},
  });
  return kAll;
}

absl::StatusOr<std::unique_ptr<Driver>> CreateDriver(v1::BackendKind kind, Options options) {
  const auto entry = std::ranges::find(Registrations(), kind, &Registration::kind);
  if (entry == Registrations().end()) return absl::UnimplementedError("not in this build");
  if (entry->create == nullptr)
    return Unavailable(
        "acceld was built without this vendor's headers; docs/backends.md says how to get them");
  std::unique_ptr<Driver> driver = entry->create(options);
  RETURN_IF_ERROR(options.Finish());
  return driver;
}

std::vector<std::string> LoaderFor(v1::BackendKind kind) {
  const auto entry = std::ranges::find(Registrations(), kind, &Registration::kind);
  if (entry == Registrations().end() || entry->new_library == nullptr) return {};
  for (const std::string& prefix : PathsIn(kRuntimePathVariable)) {
    if (Glob(prefix + "/lib/" + entry->new_library).empty()) continue;
    const std::vector<std::string> loaders = Glob(prefix + "/lib/ld-linux*.so*");
    if (loaders.empty()) break;
    // The option takes the place of that variable.
    std::vector<std::string> folders = PathsIn("LD_LIBRARY_PATH");
    folders.insert(folders.begin(), prefix + "/lib");
    return {loaders[0], "--library-path", absl::StrJoin(folders, ":")};
  }
  return {};
}

std::vector<Variables> DeclaredVariables() {
  std::vector<Variables> declared;
  for (const Registration& registration : Registrations()) {
    const auto driver = CreateDriver(registration.kind, Options({})).value_or(nullptr);
    if (const auto* user = dynamic_cast<const HostUser*>(driver.get()))
      declared.push_back(user->DeclareVariables());
  }
  return declared;
}

std::optional<Sensors> ReadSensors(std::string_view uuid) {
  const auto gpu = cuda::Nvml::Open(uuid);
  return gpu.ok() ? std::optional((*gpu)->ReadSensors()) : std::nullopt;
}

}  // namespace acceld::backend

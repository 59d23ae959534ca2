#include "backends/registry.h"

#include <algorithm>
#include <array>

#include "backends/cpu/driver.h"
#include "backends/cuda/driver.h"
#include "backends/dummy/driver.h"
#include "backends/vulkan/driver.h"
#include "base/status_macros.h"

namespace acceld::backend {

std::span<const Registration> Registrations() {
  // Where one GPU appears under several backends, "auto" takes the earliest here.
  static constexpr auto kAll = std::to_array<Registration>({
      {v1::BACKEND_KIND_CUDA, true, cuda::CreateDriver},
      {v1::BACKEND_KIND_VULKAN, true, vulkan::CreateDriver},
      {v1::BACKEND_KIND_CPU, true, cpu::CreateDriver},
      {v1::BACKEND_KIND_DUMMY, false, dummy::CreateDriver},
  });
  return kAll;
}

absl::StatusOr<std::unique_ptr<Driver>> CreateDriver(v1::BackendKind kind, Options options) {
  const auto entry = std::ranges::find(Registrations(), kind, &Registration::kind);
  if (entry == Registrations().end()) return absl::UnimplementedError("not implemented");
  std::unique_ptr<Driver> driver = entry->create(options);
  RETURN_IF_ERROR(options.Finish());
  return driver;
}

}  // namespace acceld::backend

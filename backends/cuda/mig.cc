#include "backends/cuda/mig.h"

#include <nvml.h>

#include <array>
#include <map>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "backends/runtime_library.h"
#include "base/api/errors.h"
#include "base/os/dynamic_library.h"
#include "base/status_macros.h"

namespace acceld::backend::cuda {
namespace {

#define ACCELD_MIG_FUNCTIONS(X)          \
  X(nvmlDeviceGetCount)                  \
  X(nvmlDeviceGetGpuInstanceId)          \
  X(nvmlDeviceGetHandleByIndex)          \
  X(nvmlDeviceGetHandleByUUID)           \
  X(nvmlDeviceGetMaxMigDeviceCount)      \
  X(nvmlDeviceGetMigDeviceHandleByIndex) \
  X(nvmlDeviceGetMigMode)                \
  X(nvmlDeviceGetUUID)                   \
  X(nvmlInit)

struct MigApi {
  static absl::StatusOr<MigApi> Start() {
    ASSIGN_OR_RETURN(const DynamicLibrary library,
                     OpenRuntime({"libnvidia-ml.so.1"}, "install NVML"));
    MigApi api;
    absl::Status bound;
    ACCELD_MIG_FUNCTIONS(ACCELD_BIND)
    RETURN_IF_ERROR(bound);
    if (api.nvmlInit() != NVML_SUCCESS || api.nvmlDeviceGetCount(&api.gpus) != NVML_SUCCESS)
      return Unavailable("NVML does not start");
    return api;
  }

  std::string Selector(nvmlDevice_t device) const {
    std::array<char, NVML_DEVICE_UUID_V2_BUFFER_SIZE> text{};
    nvmlDeviceGetUUID(device, text.data(), text.size());
    return text.data();
  }

  bool IsPartitioned(nvmlDevice_t gpu) const {
    unsigned int current = 0;
    unsigned int pending = 0;
    return nvmlDeviceGetMigMode(gpu, &current, &pending) == NVML_SUCCESS &&
           current == NVML_DEVICE_MIG_ENABLE;
  }

  void AddInstances(nvmlDevice_t gpu, MigLayout& layout) const {
    unsigned int most = 0;
    nvmlDeviceGetMaxMigDeviceCount(gpu, &most);
    std::map<unsigned int, std::string> owners;
    for (unsigned int index = 0; index < most; ++index) {
      nvmlDevice_t instance = {};
      unsigned int parent = 0;
      // An index may be unused, or belong to another container.
      if (nvmlDeviceGetMigDeviceHandleByIndex(gpu, index, &instance) != NVML_SUCCESS ||
          nvmlDeviceGetGpuInstanceId(instance, &parent) != NVML_SUCCESS) {
        continue;
      }
      const std::string selector = Selector(instance);
      layout.devices.push_back({selector, owners.try_emplace(parent, selector).first->second});
    }
    if (owners.empty()) layout.empty_gpus.push_back(Selector(gpu));
  }

  ACCELD_MIG_FUNCTIONS(ACCELD_DECLARE)
  unsigned int gpus = 0;
};

}  // namespace

std::optional<MigLayout> ReadMigLayout() {
  const auto api = MigApi::Start();
  if (!api.ok()) return std::nullopt;
  MigLayout layout;
  bool partitioned = false;
  for (unsigned int index = 0; index < api->gpus; ++index) {
    nvmlDevice_t gpu = {};
    if (api->nvmlDeviceGetHandleByIndex(index, &gpu) != NVML_SUCCESS) continue;
    if (api->IsPartitioned(gpu)) {
      partitioned = true;
      api->AddInstances(gpu, layout);
    } else {
      layout.devices.push_back({api->Selector(gpu), api->Selector(gpu)});
    }
  }
  return partitioned ? std::optional(layout) : std::nullopt;
}

std::optional<std::string> SelectorOf(std::string_view uuid) {
  const auto api = MigApi::Start();
  if (!api.ok()) return std::nullopt;
  for (const char* prefix : {"GPU-", "MIG-"}) {
    nvmlDevice_t device = {};
    if (api->nvmlDeviceGetHandleByUUID(absl::StrCat(prefix, uuid).c_str(), &device) != NVML_SUCCESS)
      continue;
    const std::string selector = api->Selector(device);
    if (selector.starts_with("MIG-") || (api->gpus > 1 && !selector.empty())) return selector;
    break;
  }
  return std::nullopt;
}

}  // namespace acceld::backend::cuda

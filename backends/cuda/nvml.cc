#include "backends/cuda/nvml.h"

#include <nvml.h>

#include <algorithm>
#include <vector>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "backends/runtime_library.h"
#include "base/api/errors.h"
#include "base/os/dynamic_library.h"
#include "base/status_macros.h"

namespace acceld::backend::cuda {
namespace {

// nvml.h maps these names to versioned symbols.
#define ACCELD_NVML_FUNCTIONS(X)          \
  X(nvmlDeviceGetComputeRunningProcesses) \
  X(nvmlDeviceGetHandleByUUID)            \
  X(nvmlDeviceGetMemoryInfo)              \
  X(nvmlDeviceGetPowerUsage)              \
  X(nvmlDeviceGetUtilizationRates)        \
  X(nvmlInit)

class NvmlDevice final : public Nvml {
 public:
  absl::Status Start(std::string_view uuid, const std::string& library) {
    ASSIGN_OR_RETURN(const DynamicLibrary file, OpenRuntime({library.c_str()}, "install NVML"));
    absl::Status bound;
#define ACCELD_BIND_MEMBER(name) bound.Update(file.Bind(ACCELD_SYMBOL(name), api_.name));
    ACCELD_NVML_FUNCTIONS(ACCELD_BIND_MEMBER)
#undef ACCELD_BIND_MEMBER
    RETURN_IF_ERROR(bound);
    // Older drivers have only the second, which is deprecated.
    file.Bind("nvmlDeviceGetTemperatureV", temperature_).IgnoreError();
    file.Bind("nvmlDeviceGetTemperature", old_temperature_).IgnoreError();
    nvmlReturn_t result = api_.nvmlInit();
    const auto find = [&](std::string_view prefix) {
      return api_.nvmlDeviceGetHandleByUUID(absl::StrCat(prefix, uuid).c_str(), &device_);
    };
    if (result == NVML_SUCCESS && find("GPU-") != NVML_SUCCESS) result = find("MIG-");
    if (result != NVML_SUCCESS) return Unavailable("NVML's error ", result);
    decltype(&nvmlDeviceGetDeviceHandleFromMigDeviceHandle) parent_of = nullptr;
    if (!file.Bind("nvmlDeviceGetDeviceHandleFromMigDeviceHandle", parent_of).ok() ||
        parent_of(device_, &gpu_) != NVML_SUCCESS) {
      gpu_ = device_;
    }
    return absl::OkStatus();
  }

  Sensors ReadSensors() const override {
    Sensors sensors{.celsius = Temperature()};
    if (nvmlUtilization_t percent{};
        api_.nvmlDeviceGetUtilizationRates(device_, &percent) == NVML_SUCCESS)
      sensors.utilization = percent.gpu / 100.0;
    if (unsigned int milliwatts = 0;
        api_.nvmlDeviceGetPowerUsage(device_, &milliwatts) == NVML_SUCCESS)
      sensors.watts = milliwatts / 1000.0;
    if (nvmlMemory_t memory{}; api_.nvmlDeviceGetMemoryInfo(device_, &memory) == NVML_SUCCESS)
      sensors.memory_used_bytes = static_cast<double>(memory.used);
    return sensors;
  }

  std::optional<uint64_t> BytesOf(pid_t pid) const override {
    // More may start between two calls.
    constexpr unsigned int kSpare = 64;
    std::vector<nvmlProcessInfo_t> processes;
    unsigned int count = 0;
    nvmlReturn_t result = NVML_ERROR_INSUFFICIENT_SIZE;
    for (int tries = 0; result == NVML_ERROR_INSUFFICIENT_SIZE && tries < 3; ++tries) {
      count += kSpare;
      processes.resize(count);
      result = api_.nvmlDeviceGetComputeRunningProcesses(device_, &count, processes.data());
    }
    processes.resize(result == NVML_SUCCESS ? count : 0);
    const auto found =
        std::ranges::find(processes, static_cast<unsigned int>(pid), &nvmlProcessInfo_t::pid);
    if (found == processes.end() ||
        found->usedGpuMemory == static_cast<uint64_t>(NVML_VALUE_NOT_AVAILABLE)) {
      return std::nullopt;
    }
    return found->usedGpuMemory;
  }

 private:
  std::optional<double> Temperature() const {
    nvmlTemperature_t reading{.version = nvmlTemperature_v1, .sensorType = NVML_TEMPERATURE_GPU};
    if (temperature_ != nullptr && temperature_(gpu_, &reading) == NVML_SUCCESS)
      return reading.temperature;
    unsigned int degrees = 0;
    if (old_temperature_ != nullptr &&
        old_temperature_(gpu_, NVML_TEMPERATURE_GPU, &degrees) == NVML_SUCCESS)
      return degrees;
    return std::nullopt;
  }

  decltype(&nvmlDeviceGetTemperatureV) temperature_ = nullptr;
  nvmlReturn_t (*old_temperature_)(nvmlDevice_t, nvmlTemperatureSensors_t, unsigned int*) = nullptr;
  struct {
    ACCELD_NVML_FUNCTIONS(ACCELD_DECLARE)
  } api_;
  nvmlDevice_t device_ = {};
  // The same, or the GPU that a MIG instance is part of. Only its temperature is also the
  // instance's: its power would be counted once for each.
  nvmlDevice_t gpu_ = {};
};

}  // namespace

absl::StatusOr<std::unique_ptr<Nvml>> Nvml::Open(std::string_view uuid,
                                                 const std::string& library) {
  auto device = std::make_unique<NvmlDevice>();
  RETURN_IF_ERROR(device->Start(uuid, library));
  return device;
}

}  // namespace acceld::backend::cuda

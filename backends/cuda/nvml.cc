#include "backends/cuda/nvml.h"

#include <nvml.h>

#include <algorithm>
#include <vector>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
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
    ASSIGN_OR_RETURN(const DynamicLibrary file, DynamicLibrary::Open({library}));
    absl::Status bound;
#define ACCELD_BIND_MEMBER(name) bound.Update(file.Bind(ACCELD_SYMBOL(name), api_.name));
    ACCELD_NVML_FUNCTIONS(ACCELD_BIND_MEMBER)
#undef ACCELD_BIND_MEMBER
    RETURN_IF_ERROR(bound);
    // Older drivers have only the second, which is deprecated.
    file.Bind("nvmlDeviceGetTemperatureV", temperature_).IgnoreError();
    file.Bind("nvmlDeviceGetTemperature", old_temperature_).IgnoreError();
    nvmlReturn_t result = api_.nvmlInit();
    if (result == NVML_SUCCESS)
      result = api_.nvmlDeviceGetHandleByUUID(absl::StrCat("GPU-", uuid).c_str(), &device_);
    return result == NVML_SUCCESS ? absl::OkStatus() : Unavailable("NVML's error ", result);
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
    if (temperature_ != nullptr && temperature_(device_, &reading) == NVML_SUCCESS)
      return reading.temperature;
    unsigned int degrees = 0;
    if (old_temperature_ != nullptr &&
        old_temperature_(device_, NVML_TEMPERATURE_GPU, &degrees) == NVML_SUCCESS)
      return degrees;
    return std::nullopt;
  }

  decltype(&nvmlDeviceGetTemperatureV) temperature_ = nullptr;
  nvmlReturn_t (*old_temperature_)(nvmlDevice_t, nvmlTemperatureSensors_t, unsigned int*) = nullptr;
  struct {
    ACCELD_NVML_FUNCTIONS(ACCELD_DECLARE)
  } api_;
  nvmlDevice_t device_ = {};
};

}  // namespace

absl::StatusOr<std::unique_ptr<Nvml>> Nvml::Open(std::string_view uuid,
                                                 const std::string& library) {
  auto device = std::make_unique<NvmlDevice>();
  RETURN_IF_ERROR(device->Start(uuid, library));
  return device;
}

}  // namespace acceld::backend::cuda

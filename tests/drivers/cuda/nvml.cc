// NVML, for the same host. It lists only the calling process, and ignores $CUDA_VISIBLE_DEVICES.
#include <nvml.h>
#include <unistd.h>

#include <atomic>
#include <cstdio>
#include <string>
#include <vector>

#include "tests/drivers/cuda/context.h"
#include "tests/drivers/cuda/host.h"
#include "tests/drivers/parts.h"

using namespace acceld::test::cuda;  // NOLINT(google-build-using-namespace)

namespace {

std::atomic<int> nvml_users = 0;

const std::vector<Gpu>& AllGpus() {
  acceld::test::Require(nvml_users > 0, "nvmlInit comes first");
  return Host::Get().gpus;
}

const Gpu& GpuOf(nvmlDevice_t device) { return *reinterpret_cast<const Gpu*>(device); }

template <typename Value, typename Given>
nvmlReturn_t Tell(Value* out, Given value, bool supported = true) {
  if (!supported) return NVML_ERROR_NOT_SUPPORTED;
  *out = static_cast<Value>(value);
  return NVML_SUCCESS;
}

nvmlReturn_t TellHandle(nvmlDevice_t* out, const Gpu& gpu) {
  return Tell(out, reinterpret_cast<nvmlDevice_t>(const_cast<Gpu*>(&gpu)));
}

// A MIG instance is not a GPU, and a guest cannot see the hardware.
bool HasSensors(nvmlDevice_t device) { return !GpuOf(device).is_instance() && !GpuOf(device).vgpu; }

nvmlReturn_t Temperature(nvmlDevice_t device, nvmlTemperatureSensors_t, unsigned* celsius) {
  return Tell(celsius, 40 + GpuOf(device).id, HasSensors(device));
}

nvmlReturn_t VersionedTemperature(nvmlDevice_t device, nvmlTemperature_t* reading) {
  if (reading->version != nvmlTemperature_v1) return NVML_ERROR_ARGUMENT_VERSION_MISMATCH;
  return Tell(&reading->temperature, 40 + GpuOf(device).id, HasSensors(device));
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming,readability-inconsistent-declaration-parameter-name)
CUDA_SINCE(0, nvmlDeviceGetTemperature, Temperature);
CUDA_SINCE(12070, nvmlDeviceGetTemperatureV, VersionedTemperature);

nvmlReturn_t nvmlInit() {
  ++nvml_users;
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlShutdown() { return --nvml_users >= 0 ? NVML_SUCCESS : NVML_ERROR_UNINITIALIZED; }

nvmlReturn_t nvmlSystemGetDriverVersion(char* version, unsigned length) {
  AllGpus();
  (void)std::snprintf(version, length, "%d.1.01", Host::Get().driver);
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetCount(unsigned* count) { return Tell(count, AllGpus().size()); }

nvmlReturn_t nvmlDeviceGetHandleByIndex(unsigned index, nvmlDevice_t* device) {
  if (index >= AllGpus().size()) return NVML_ERROR_INVALID_ARGUMENT;
  return TellHandle(device, AllGpus()[index]);
}

nvmlReturn_t nvmlDeviceGetHandleByUUID(const char* uuid, nvmlDevice_t* device) {
  for (const Gpu& gpu : AllGpus()) {
    if (gpu.Label() == uuid) return TellHandle(device, gpu);
    for (const Gpu& instance : gpu.instances) {
      if (instance.Label() == uuid) return TellHandle(device, instance);
    }
  }
  return NVML_ERROR_NOT_FOUND;
}

nvmlReturn_t nvmlDeviceGetUUID(nvmlDevice_t device, char* uuid, unsigned length) {
  const std::string label = GpuOf(device).Label();
  if (length <= label.size()) return NVML_ERROR_INSUFFICIENT_SIZE;
  uuid[label.copy(uuid, label.size())] = '\0';
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetMigMode(nvmlDevice_t device, unsigned* current, unsigned* pending) {
  const Gpu& gpu = GpuOf(device);
  *pending = gpu.mig ? NVML_DEVICE_MIG_ENABLE : NVML_DEVICE_MIG_DISABLE;
  return Tell(current, *pending, gpu.major() >= 8 && !gpu.is_instance());
}

nvmlReturn_t nvmlDeviceGetMaxMigDeviceCount(nvmlDevice_t device, unsigned* count) {
  return Tell(count, GpuOf(device).mig ? 7 : 0);
}

// The first index is unused, as after an instance has been destroyed.
nvmlReturn_t nvmlDeviceGetMigDeviceHandleByIndex(nvmlDevice_t device, unsigned index,
                                                 nvmlDevice_t* instance) {
  const std::vector<Gpu>& instances = GpuOf(device).instances;
  if (index == 0 || index > instances.size()) return NVML_ERROR_NOT_FOUND;
  return TellHandle(instance, instances[index - 1]);
}

nvmlReturn_t nvmlDeviceGetGpuInstanceId(nvmlDevice_t device, unsigned* id) {
  return Tell(id, GpuOf(device).gpu_instance, GpuOf(device).is_instance());
}

nvmlReturn_t nvmlDeviceGetDeviceHandleFromMigDeviceHandle(nvmlDevice_t instance,
                                                          nvmlDevice_t* device) {
  for (const Gpu& gpu : AllGpus()) {
    if (GpuOf(instance).is_instance() && gpu.id == GpuOf(instance).id)
      return TellHandle(device, gpu);
  }
  return NVML_ERROR_INVALID_ARGUMENT;
}

nvmlReturn_t nvmlDeviceGetUtilizationRates(nvmlDevice_t device, nvmlUtilization_t* utilization) {
  const Gpu& gpu = GpuOf(device);
  return Tell(utilization, nvmlUtilization_t{.gpu = 25}, !gpu.mig && !gpu.is_instance());
}

nvmlReturn_t nvmlDeviceGetPowerUsage(nvmlDevice_t device, unsigned* milliwatts) {
  return Tell(milliwatts, 70'000, HasSensors(device));
}

nvmlReturn_t nvmlDeviceGetMemoryInfo(nvmlDevice_t device, nvmlMemory_t* memory) {
  constexpr unsigned kReserved = 16 << 20;
  const Gpu& gpu = GpuOf(device);
  if (gpu.mig) return NVML_ERROR_NO_PERMISSION;
  return Tell(memory, nvmlMemory_t{gpu.memory, gpu.memory - kReserved, kReserved});
}

nvmlReturn_t nvmlDeviceGetComputeRunningProcesses(nvmlDevice_t device, unsigned* count,
                                                  nvmlProcessInfo_t* processes) {
  if (GpuOf(device).mig) return NVML_ERROR_NO_PERMISSION;
  CUcontext context = ContextOf(GpuOf(device));
  const unsigned capacity = *count;
  *count = context != nullptr ? 1 : 0;
  if (capacity < *count) return NVML_ERROR_INSUFFICIENT_SIZE;
  if (context == nullptr) return NVML_SUCCESS;
  return Tell(processes,
              nvmlProcessInfo_t{static_cast<unsigned>(getpid()), context->memory.UsedBytes()});
}
// NOLINTEND(readability-identifier-naming,readability-inconsistent-declaration-parameter-name)

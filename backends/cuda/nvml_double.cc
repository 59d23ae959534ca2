// A test double of NVML: one GPU, on which process n of 200 has n MiB. Process 7's is unknown.
#include <nvml.h>

#include <cstring>

// NOLINTBEGIN(readability-identifier-naming)
nvmlReturn_t nvmlInit() { return NVML_SUCCESS; }

nvmlReturn_t nvmlDeviceGetHandleByUUID(const char* uuid, nvmlDevice_t*) {
  // That of dummy:0.
  const bool known = std::strcmp(uuid, "GPU-d0000000-0000-0000-0000-000000000000") == 0;
  return known ? NVML_SUCCESS : NVML_ERROR_NOT_FOUND;
}

nvmlReturn_t nvmlDeviceGetUtilizationRates(nvmlDevice_t, nvmlUtilization_t* utilization) {
  *utilization = {.gpu = 75, .memory = 10};
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetTemperatureV(nvmlDevice_t, nvmlTemperature_t* temperature) {
  if (temperature->version != nvmlTemperature_v1) return NVML_ERROR_ARGUMENT_VERSION_MISMATCH;
  temperature->temperature = 61;
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetPowerUsage(nvmlDevice_t, unsigned int* power) {
  *power = 250'500;
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetMemoryInfo(nvmlDevice_t, nvmlMemory_t*) {
  return NVML_ERROR_NOT_SUPPORTED;
}

nvmlReturn_t nvmlDeviceGetComputeRunningProcesses(nvmlDevice_t, unsigned int* infoCount,
                                                  nvmlProcessInfo_t* infos) {
  const unsigned int capacity = *infoCount;
  *infoCount = 200;
  if (capacity < *infoCount) return NVML_ERROR_INSUFFICIENT_SIZE;
  for (unsigned int pid = 1; pid <= *infoCount; ++pid) {
    infos[pid - 1] = {.pid = pid,
                      .usedGpuMemory = pid == 7 ? NVML_VALUE_NOT_AVAILABLE : 0ULL + (pid << 20)};
  }
  return NVML_SUCCESS;
}
// NOLINTEND(readability-identifier-naming)

// A test double of NVML: one GPU, on which process n of 200 has n MiB. Process 7's is unknown.
#include <nvml.h>

#include <cstring>

// NOLINTBEGIN(readability-identifier-naming)
nvmlReturn_t nvmlInit() { return NVML_SUCCESS; }

nvmlReturn_t nvmlDeviceGetHandleByUUID(const char* uuid, nvmlDevice_t*) {
  return std::strcmp(uuid, "GPU-0a-1b") == 0 ? NVML_SUCCESS : NVML_ERROR_NOT_FOUND;
}

nvmlReturn_t nvmlDeviceGetComputeRunningProcesses(nvmlDevice_t, unsigned int* infoCount,
                                                  nvmlProcessInfo_t* infos) {
  const unsigned int room = *infoCount;
  *infoCount = 200;
  if (room < *infoCount) return NVML_ERROR_INSUFFICIENT_SIZE;
  for (unsigned int pid = 1; pid <= *infoCount; ++pid) {
    infos[pid - 1] = {.pid = pid,
                      .usedGpuMemory = pid == 7 ? NVML_VALUE_NOT_AVAILABLE : 0ULL + (pid << 20)};
  }
  return NVML_SUCCESS;
}
// NOLINTEND(readability-identifier-naming)

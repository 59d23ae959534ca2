#include "tests/drivers/hip_host.h"

#include <fcntl.h>
#include <pthread.h>
#include <sched.h>
#include <sys/file.h>
#include <sys/syscall.h>
#include <sys/sysinfo.h>
#include <unistd.h>

#include <cstddef>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <sstream>
#include <string_view>

#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"

namespace acceld::test {
namespace {

std::string Setting(const char* name) {
  const char* value = std::getenv(name);  // NOLINT(concurrency-mt-unsafe): only $TMPDIR is set.
  return value != nullptr ? value : "";
}

bool Works(bool works, const char* step) {
  if (!works) (void)std::fprintf(stderr, "%s failed\n", step);
  return works;
}

// ROCr lets it run on every core, whatever the process's own affinity.
bool StartEventThread() {
  cpu_set_t all;
  CPU_ZERO(&all);
  for (int core = 0; core < get_nprocs_conf(); ++core) CPU_SET(core, &all);
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  pthread_attr_setaffinity_np(&attributes, sizeof(all), &all);
  pthread_t thread{};
  const int error = pthread_create(&thread, &attributes, [](void* none) { return none; }, nullptr);
  pthread_attr_destroy(&attributes);
  return error == 0 && pthread_join(thread, nullptr) == 0;
}

// ROCt opens the kernel's driver, and reads the host's topology.
bool OpenKernelDriver() {
  const bool has_node = access("/dev/kfd", F_OK) == 0;
  return (!has_node || open("/dev/kfd", O_RDWR | O_CLOEXEC) >= 0) &&
         std::ifstream("/proc/cpuinfo").good() && std::ifstream("/proc/self/maps").good() &&
         std::ifstream("/sys/devices/system/cpu/online").good();
}

// A queue's ring is a file in memory.
bool MakeRing() {
  const int ring = static_cast<int>(syscall(SYS_memfd_create, "ring", 0));
  return ftruncate(ring, 4096) == 0 && close(ring) == 0;
}

// HIP compiles its own kernels for copies and fills, in a temporary folder.
bool MakeCompilerFolder() {
  std::string folder = std::filesystem::temp_directory_path() / "comgr-XXXXXX";
  return mkdtemp(folder.data()) != nullptr && rmdir(folder.c_str()) == 0;
}

std::vector<HipGpu> ReadHost() {
  const std::string path = Setting("HIP_TEST_HOST");
  if (path.empty()) return {HipGpu()};
  std::vector<HipGpu> gpus;
  std::ifstream file(path);
  for (std::string line; std::getline(file, line);) {
    std::string kind;
    HipGpu gpu;
    std::istringstream(line) >> kind >> gpu.pci_address >> gpu.uuid >> gpu.fault;
    if (kind == "gpu") {
      gpus.push_back(gpu);
      continue;
    }
    const int needed = open(line.substr(kind.size() + 1).c_str(), O_RDONLY | O_CLOEXEC);
    if (!Works(needed >= 0 && (kind != "locks" || flock(needed, LOCK_SH) == 0), "a file's use"))
      return {};
  }
  return gpus;
}

std::vector<HipGpu> StartRuntime() {
  if (!Works(OpenKernelDriver(), "hsaKmtOpenKFD") || !Works(StartEventThread(), "pthread_create") ||
      !Works(MakeRing(), "memfd_create") || !Works(MakeCompilerFolder(), "mkdtemp")) {
    return {};
  }
  std::vector<HipGpu> gpus = ReadHost();
  for (const char* variable : {"ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES"}) {
    const std::string indices = Setting(variable);
    if (indices.empty()) continue;
    std::vector<HipGpu> visible;
    for (const std::string_view text : absl::StrSplit(indices, ',')) {
      size_t index = 0;
      if (!absl::SimpleAtoi(text, &index) || index >= gpus.size()) break;
      visible.push_back(gpus[index]);
    }
    gpus = visible;
  }
  return gpus;
}

}  // namespace

const std::vector<HipGpu>& HipGpus() {
  static const auto* const gpus = new std::vector(StartRuntime());
  return *gpus;
}

}  // namespace acceld::test

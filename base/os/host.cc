#include "base/os/host.h"

#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>

namespace acceld {
namespace {

int CountCores() {
  cpu_set_t set;
  int cores = sched_getaffinity(0, sizeof(set), &set) == 0 ? CPU_COUNT(&set) : 1;
  int quota = 0;
  int period = 0;
  if (std::ifstream("/sys/fs/cgroup/cpu.max") >> quota >> period && period > 0) {
    cores = std::clamp((quota + period - 1) / period, 1, cores);
  }
  return cores;
}

}  // namespace

int UsableCores() {
  static const int cores = CountCores();
  return cores;
}

uint64_t UsableMemory() {
  const uint64_t installed = sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
  uint64_t limit = 0;
  return std::ifstream("/sys/fs/cgroup/memory.max") >> limit ? std::min(limit, installed)
                                                             : installed;
}

}  // namespace acceld

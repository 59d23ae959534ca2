// How much of the machine this process may use. Thread-safe.
#pragma once

#include <cstdint>
#include <string_view>

namespace acceld {

// The v1::Heap id of the host's memory.
inline constexpr std::string_view kHostHeapId = "host";

// Cores, after the affinity mask and the cgroup's CPU quota.
int UsableCores();

// Bytes, after the cgroup's memory limit.
uint64_t UsableMemory();

}  // namespace acceld

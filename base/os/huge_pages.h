// Huge pages for shared memory that a device is about to pin. Thread-safe.
#pragma once

#include <cstdint>
#include <span>

namespace acceld {

// A range gets them only where its address and its file offset are both multiples of this.
inline constexpr uint64_t kHugePageBytes = uint64_t{2} << 20;

// Commits `memory`, in huge pages where the kernel will. A device reads scattered small pages more
// slowly.
void CommitHugePages(std::span<char> memory);

}  // namespace acceld

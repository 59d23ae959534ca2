#include "base/os/huge_pages.h"

#include <sys/mman.h>

namespace acceld {

void CommitHugePages(std::span<char> memory) {
  // MADV_COLLAPSE, from Linux 6.1. Unlike MADV_HUGEPAGE it needs no setting for shared memory.
  constexpr int kCollapse = 25;
  for (uint64_t at = -reinterpret_cast<uintptr_t>(memory.data()) % kHugePageBytes;
       at + kHugePageBytes <= memory.size(); at += kHugePageBytes) {
    // It leaves a range alone that has no page at all.
    [[maybe_unused]] const char touched = *static_cast<volatile char*>(&memory[at]);
    if (madvise(&memory[at], kHugePageBytes, kCollapse) != 0) return;
  }
}

}  // namespace acceld

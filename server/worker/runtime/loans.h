// Shared buffers' memory, on its way from the thread that gets descriptors to the main one.
// Thread-safe.
#pragma once

#include "absl/container/flat_hash_map.h"
#include "absl/synchronization/mutex.h"
#include "base/shared_memory.h"
#include "base/status_macros.h"
#include "server/worker/wire.h"

namespace acceld::worker {

class Loans {
 public:
  absl::Status Add(BufferId id, const Fd& file, uint64_t size) {
    ASSIGN_OR_RETURN(auto window, MemoryWindow::Map(file.get(), 0, size, /*writable=*/false));
    const absl::MutexLock lock(mutex_);
    windows_.emplace(id, std::move(window));
    return absl::OkStatus();
  }

  MemoryWindow Take(BufferId id) {
    const absl::MutexLock lock(mutex_);
    return std::move(windows_.extract(id).mapped());
  }

 private:
  absl::Mutex mutex_;
  absl::flat_hash_map<BufferId, MemoryWindow> windows_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace acceld::worker

// Memory that another process shares, on its way from the thread that gets descriptors to the main
// one. Thread-safe.
#pragma once

#include <memory>
#include <utility>

#include "absl/base/thread_annotations.h"
#include "absl/container/flat_hash_map.h"
#include "absl/synchronization/mutex.h"
#include "acceld/v1/handles.pb.h"
#include "backends/backend.h"
#include "base/ipc/shared_memory.h"
#include "base/os/file.h"
#include "server/protocol/wire.h"

namespace acceld::worker {

// Memory that is not the pool's. It may be the host's, with no buffer yet.
struct ExternalMemory {
  MemoryWindow memory;
  std::unique_ptr<backend::Buffer> buffer;
};

// As in ControlRequest.native_memory.
struct PendingNative {
  v1::NativeMemoryRequest request;
  Fd attachment;
};

class PendingImports {
 public:
  void Add(BufferId id, ExternalMemory memory) {
    const absl::MutexLock lock(mutex_);
    imports_.emplace(id, std::move(memory));
  }

  ExternalMemory Take(BufferId id) {
    const absl::MutexLock lock(mutex_);
    return std::move(imports_.extract(id).mapped());
  }

  void AddNative(BufferId id, PendingNative native) {
    const absl::MutexLock lock(mutex_);
    natives_.emplace(id, std::move(native));
  }

  // Without an attachment if there is none.
  PendingNative TakeNative(BufferId id) {
    const absl::MutexLock lock(mutex_);
    auto entry = natives_.extract(id);
    return entry ? std::move(entry.mapped()) : PendingNative();
  }

 private:
  absl::Mutex mutex_;
  absl::flat_hash_map<BufferId, ExternalMemory> imports_ ABSL_GUARDED_BY(mutex_);
  absl::flat_hash_map<BufferId, PendingNative> natives_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace acceld::worker

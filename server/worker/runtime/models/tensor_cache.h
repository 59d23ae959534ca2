// The memory of the tensors inside running models. Large pieces are charged to the session before
// they are allocated, and are kept for the next runs. Thread-safe.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>

#include "absl/base/thread_annotations.h"
#include "absl/container/flat_hash_map.h"
#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/synchronization/mutex.h"
#include "backends/onnx/provider.h"
#include "backends/onnx/runtime.h"
#include "server/worker/runtime/workspace.h"

namespace acceld::worker {

class TensorCache final : public backend::onnx::TensorMemory {
 public:
  // `device` is null if the workspace is the host's memory.
  TensorCache(Workspace& workspace, backend::onnx::ModelMemory* device)
      : workspace_(workspace), device_(device) {}

  backend::onnx::ModelMemory* device() const { return device_; }

  void* Allocate(size_t size) override;
  void Free(void* memory) override;

  // Returns what `load` has allocated of the host's memory on this thread and kept, which the
  // caller has charged.
  static uint64_t CountLoading(absl::FunctionRef<void()> load);
  // For the main thread. If a budget has refused memory, that is the error.
  absl::Status WhileRunning(absl::FunctionRef<absl::Status()> run);
  // For the main thread. Gives back all that is not in use.
  void Trim();

 private:
  struct Piece {
    void* memory;
    uint64_t last_run;
  };

  void* AllocateUncharged(size_t size);
  // Those that are free, and were last used before that run.
  void Release(uint64_t before_run) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  Workspace& workspace_;
  backend::onnx::ModelMemory* const device_;
  absl::Mutex mutex_;
  bool is_running_ ABSL_GUARDED_BY(mutex_) = false;
  uint64_t runs_ ABSL_GUARDED_BY(mutex_) = 0;
  absl::Status refusal_ ABSL_GUARDED_BY(mutex_);
  // The sizes of the workspace's pieces that are in use, and the others by their sizes.
  absl::flat_hash_map<void*, uint64_t> used_ ABSL_GUARDED_BY(mutex_);
  std::multimap<uint64_t, Piece> free_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace acceld::worker

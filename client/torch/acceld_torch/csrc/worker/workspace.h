// All that libtorch allocates on the device: its operators' temporary memory, and the results that
// are not made in the client's place for them. It comes from the worker, which charges the session.
// Allocate and Free are thread-safe, since a CPU kernel's threads call them.
#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <mutex>
#include <unordered_map>
#include <utility>

#include "common/heap.h"
#include "worker/interface.h"
#include "worker/placement.h"

namespace acceld_torch::worker {

class Workspace {
 public:
  // While it lasts, memory comes from a heap that only recorded work uses. A recording keeps the
  // addresses that it has freed, so nothing that lasts may be put there.
  class ForRecording {
   public:
    explicit ForRecording(Workspace& workspace) : workspace_(workspace) {
      workspace.current_ = &workspace.recorded_;
    }
    ForRecording(const ForRecording&) = delete;
    ForRecording& operator=(const ForRecording&) = delete;
    ~ForRecording() { workspace_.current_ = &workspace_.eager_; }

   private:
    Workspace& workspace_;
  };

  explicit Workspace(const acceld::torch_interface::Host& host) : host_(host) {}

  // It is called before any memory goes back. `forget_recordings` must destroy them all.
  void Connect(std::function<void()> synchronize, std::function<void()> forget_recordings) {
    synchronize_ = std::move(synchronize);
    forget_recordings_ = std::move(forget_recordings);
  }

  // Throws c10::OutOfMemoryError.
  void* Allocate(size_t size);
  void Free(void* memory);

  // Allocations are offered to `placement` first, until it is null again.
  void SetPlacement(Placement* placement);
  // The blocks in use that recorded work has taken.
  size_t recorded_blocks() const { return recorded_blocks_; }

  // These give idle memory back: all, with the recordings; segments of at least that size; and what
  // has not been used for some seconds.
  void Trim();
  void TrimLarge(uint64_t bytes);
  void TrimStale();

 private:
  struct Use {
    bool is_recorded = false;
    // Whether a block has been taken since TrimStale last looked.
    bool is_recent = true;
  };
  using Blocks = Heap<Use>;

  Blocks::Block* Grow(uint64_t size);
  // Returns whether any went.
  bool Release(Blocks& heap, const std::function<bool(const Blocks::Segment&)>& may_go);

  const acceld::torch_interface::Host& host_;
  std::function<void()> synchronize_ = [] {};
  std::function<void()> forget_recordings_ = [] {};
  std::mutex mutex_;
  Blocks eager_;
  Blocks recorded_;
  Blocks* current_ = &eager_;
  std::unordered_map<void*, Blocks::Block*> blocks_;
  size_t recorded_blocks_ = 0;
  Placement* placement_ = nullptr;
  std::chrono::steady_clock::time_point looked_at_;
};

}  // namespace acceld_torch::worker

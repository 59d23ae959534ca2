// Copies between a device and ordinary host memory, as fast as the bus allows. Pinning that memory
// would take far longer than the copy, so the bytes pass through a small pinned ring, which several
// threads fill and empty. Belongs to the worker's main thread.
#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <memory>
#include <span>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/functional/any_invocable.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "backends/backend.h"
#include "base/thread_group.h"

namespace acceld::worker {

class SwapCopier {
 public:
  // The first `size` bytes of a buffer, and where they are on the host.
  struct Move {
    const backend::Buffer* buffer;
    char* host;
    uint64_t size;
  };

  // The ring is no larger than moving `bytes` is worth.
  static absl::StatusOr<std::unique_ptr<SwapCopier>> Create(backend::Device& device,
                                                            uint64_t bytes);
  SwapCopier(backend::Device& device, std::unique_ptr<backend::Buffer> ring, size_t slots,
             std::unique_ptr<backend::Queue> queue);
  SwapCopier(const SwapCopier&) = delete;
  SwapCopier& operator=(const SwapCopier&) = delete;
  ~SwapCopier();

  // Whether a new one would move `bytes` no faster.
  bool Suits(uint64_t bytes) const;
  // These return when nothing uses the memory any more, even after an error.
  absl::Status ToHost(std::span<const Move> moves);
  absl::Status ToDevice(std::span<const Move> moves);
  // Has one of its threads drop `memory`, which takes a while.
  void Discard(std::shared_ptr<char> memory);

 private:
  struct Piece {
    backend::Range range;
    char* host;
  };

  static std::vector<Piece> Split(std::span<const Move> moves);
  absl::Status CopyOut(const std::vector<Piece>& pieces);
  absl::Status CopyIn(const std::vector<Piece>& pieces);
  // The part of the ring that piece number `index` passes through.
  backend::Range SlotOf(size_t index, uint64_t size) const;
  absl::Status Start(const backend::Copy& copy);
  // The piece's slot is busy until `job` has run.
  void Post(size_t index, absl::AnyInvocable<void()> job);
  void Run(absl::AnyInvocable<void()> job);
  void AwaitSlot(size_t index);
  absl::Status Finish(const absl::Status& outcome);
  void Work();

  backend::Device& device_;
  const std::unique_ptr<backend::Buffer> ring_;
  const size_t slots_;
  const std::unique_ptr<backend::Queue> queue_;
  uint64_t signalled_ = 0;
  int thread_count_ = 0;

  absl::Mutex mutex_;
  absl::CondVar job_posted_;
  absl::CondVar slot_freed_;
  std::deque<absl::AnyInvocable<void()>> jobs_ ABSL_GUARDED_BY(mutex_);
  std::vector<bool> busy_ ABSL_GUARDED_BY(mutex_);
  bool stopping_ ABSL_GUARDED_BY(mutex_) = false;
  ThreadGroup threads_;
};

}  // namespace acceld::worker

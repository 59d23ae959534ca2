// Hands out a device's buffers, zeroed, and keeps freed ones for reuse. Memory fresh from a driver
// may hold another process's bytes, so only reused memory is ever handed out as it is.
// Belongs to the worker's main thread.
#pragma once

#include <memory>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "backends/backend.h"

namespace acceld::worker {

class BufferPool {
 public:
  struct Block {
    std::unique_ptr<backend::Buffer> buffer;
    uint64_t size = 0;
    v1::MemoryType type{};
    // The value of the zeroing queue after which nothing there writes to it.
    uint64_t zeroed_at = 0;
  };

  // The pool has `zeroing_queue` to itself.
  BufferPool(backend::Device& device, std::unique_ptr<backend::Queue> zeroing_queue)
      : device_(device), zeroing_(std::move(zeroing_queue)) {}

  absl::StatusOr<Block> Take(uint64_t size, v1::MemoryType type, bool zero);
  // No work but the pool's own uses `block`.
  absl::Status Give(Block block);
  // Returns all that is kept to the driver.
  absl::Status Trim();

  // Holds `queue` until every buffer taken so far is zeroed. `seen` is the caller's record, for
  // that queue, of how far this has been done.
  absl::Status OrderAfterZeroing(backend::Queue& queue, uint64_t& seen) {
    return seen == enqueued_ ? absl::OkStatus() : CatchUp(queue, seen);
  }
  // Starts the zeroing that has been enqueued.
  absl::Status Flush();

  uint64_t kept_bytes() const { return kept_bytes_; }

 private:
  absl::Status Zero(Block& block);
  absl::Status CatchUp(backend::Queue& queue, uint64_t& seen);
  absl::Status AwaitZeroing(uint64_t value);

  backend::Device& device_;
  absl::flat_hash_map<std::pair<uint64_t, v1::MemoryType>, std::vector<Block>> kept_;
  uint64_t kept_bytes_ = 0;
  const std::unique_ptr<backend::Queue> zeroing_;
  uint64_t enqueued_ = 0;
  uint64_t signalled_ = 0;
};

}  // namespace acceld::worker

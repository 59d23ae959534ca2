// Host-visible scratch for the small writes of one queue. Belongs to the worker's main thread.
#pragma once

#include <deque>
#include <memory>
#include <string_view>

#include "backends/backend.h"

namespace acceld::worker {

class UploadArena {
 public:
  explicit UploadArena(backend::Device& device) : device_(device) {}

  // A copy of `bytes` (64 KiB at most) that the device can read until the queue reaches `value`.
  absl::StatusOr<backend::Range> Stage(std::string_view bytes, uint32_t alignment, uint64_t value);
  void Retire(uint64_t completed);

 private:
  struct Chunk {
    std::unique_ptr<backend::Buffer> buffer;
    uint64_t used = 0;
    uint64_t last_use = 0;
  };

  backend::Device& device_;
  // Oldest first. Finished chunks move to the back to be filled again.
  std::deque<Chunk> chunks_;
  uint64_t completed_ = 0;
};

}  // namespace acceld::worker

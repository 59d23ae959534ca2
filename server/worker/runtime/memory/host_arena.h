// Host memory for the small writes, or the small reads, of one queue. Belongs to the worker's main
// thread.
#pragma once

#include <cstdint>
#include <deque>
#include <memory>
#include <string_view>

#include "absl/status/statusor.h"
#include "acceld/v1/device.pb.h"
#include "backends/backend.h"

namespace acceld::worker {

class HostArena {
 public:
  explicit HostArena(backend::Device& device, v1::MemoryType type = v1::MEMORY_TYPE_HOST_VISIBLE)
      : device_(device), type_(type) {}

  // Up to 64 KiB, which last until `value` is retired.
  absl::StatusOr<backend::Range> Reserve(uint64_t size, uint32_t alignment, uint64_t value);
  // The same, with a copy of `bytes` in it.
  absl::StatusOr<backend::Range> Stage(std::string_view bytes, uint32_t alignment, uint64_t value);
  void Retire(uint64_t completed);

 private:
  struct Chunk {
    std::unique_ptr<backend::Buffer> buffer;
    uint64_t used = 0;
    uint64_t last_use = 0;
  };

  backend::Device& device_;
  const v1::MemoryType type_;
  // Oldest first. Finished chunks move to the back to be filled again.
  std::deque<Chunk> chunks_;
  uint64_t completed_ = 0;
};

}  // namespace acceld::worker

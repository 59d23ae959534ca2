#include "server/worker/runtime/memory/host_arena.h"

#include <cstring>
#include <utility>

#include "base/bytes.h"
#include "base/status_macros.h"
#include "base/text.h"

namespace acceld::worker {
namespace {

constexpr uint64_t kChunkBytes = 128 * kKiB;

constexpr size_t kIdleChunks = 4;

}  // namespace

absl::StatusOr<backend::Range> HostArena::Reserve(uint64_t size, uint32_t alignment,
                                                  uint64_t value) {
  if (!chunks_.empty()) chunks_.back().used = RoundUp(chunks_.back().used, alignment);
  if (chunks_.empty() || chunks_.back().used + size > kChunkBytes) {
    Chunk next;
    if (!chunks_.empty() && chunks_.front().last_use <= completed_) {
      next.buffer = std::move(chunks_.front().buffer);
      chunks_.pop_front();
    } else {
      ASSIGN_OR_RETURN(next.buffer, device_.Allocate(kChunkBytes, type_));
    }
    chunks_.push_back(std::move(next));
  }
  Chunk& chunk = chunks_.back();
  const backend::Range range{chunk.buffer.get(), chunk.used, size};
  chunk.used += size;
  chunk.last_use = value;
  return range;
}

absl::StatusOr<backend::Range> HostArena::Stage(std::string_view bytes, uint32_t alignment,
                                                uint64_t value) {
  ASSIGN_OR_RETURN(const backend::Range range, Reserve(bytes.size(), alignment, value));
  std::memcpy(range.buffer->properties().host + range.offset, bytes.data(), bytes.size());
  return range;
}

void HostArena::Retire(uint64_t completed) {
  completed_ = completed;
  // Releasing pinned memory can wait for the device, so do it only when the queue is idle.
  if (chunks_.size() > kIdleChunks && chunks_.back().last_use <= completed)
    chunks_.resize(kIdleChunks);
}

}  // namespace acceld::worker

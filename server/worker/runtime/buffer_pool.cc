#include "server/worker/runtime/buffer_pool.h"

#include <cstring>

#include "base/bytes.h"
#include "base/status_macros.h"
#include "base/text.h"

namespace acceld::worker {
namespace {

constexpr uint64_t kMaxKeptBytes = 256 * kMiB;
// Up to here, zeroing from this thread is quicker than asking the device.
constexpr uint64_t kMaxHostZeroBytes = 128 * kKiB;

}  // namespace

absl::StatusOr<BufferPool::Block> BufferPool::Take(uint64_t size, v1::MemoryType type, bool zero) {
  Block block{.size = RoundUp(std::max<uint64_t>(size, 1), 4), .type = type};
  if (const auto kept = kept_.find({block.size, type});
      kept != kept_.end() && !kept->second.empty()) {
    block = std::move(kept->second.back());
    kept->second.pop_back();
    kept_bytes_ -= block.buffer->properties().size;
  } else {
    auto fresh = device_.Allocate(block.size, type);
    if (absl::IsResourceExhausted(fresh.status()) && kept_bytes_ > 0) {
      RETURN_IF_ERROR(Trim());
      fresh = device_.Allocate(block.size, type);
    }
    ASSIGN_OR_RETURN(block.buffer, std::move(fresh));
    zero = !block.buffer->properties().zeroed;
  }
  if (zero) RETURN_IF_ERROR(Zero(block));
  return block;
}

absl::Status BufferPool::Zero(Block& block) {
  char* host = block.buffer->properties().host;
  if (host != nullptr && block.size <= kMaxHostZeroBytes) {
    std::memset(host, 0, block.size);
    return absl::OkStatus();
  }
  RETURN_IF_ERROR(zeroing_->Enqueue(backend::Fill{{block.buffer.get(), 0, block.size}, 0}));
  block.zeroed_at = ++enqueued_;
  return absl::OkStatus();
}

absl::Status BufferPool::Give(Block block) {
  const uint64_t size = block.buffer->properties().size;
  if (size > kMaxKeptBytes) return AwaitZeroing(block.zeroed_at);
  // What is kept has sizes that the session no longer asks for.
  if (kept_bytes_ + size > kMaxKeptBytes) RETURN_IF_ERROR(Trim());
  kept_bytes_ += size;
  kept_[{block.size, block.type}].push_back(std::move(block));
  return absl::OkStatus();
}

absl::Status BufferPool::Trim() {
  RETURN_IF_ERROR(AwaitZeroing(enqueued_));
  kept_.clear();
  kept_bytes_ = 0;
  return absl::OkStatus();
}

absl::Status BufferPool::Flush() {
  if (signalled_ == enqueued_) return absl::OkStatus();
  signalled_ = enqueued_;
  // Lets the backend reclaim what it keeps for finished signals.
  RETURN_IF_ERROR(zeroing_->Completed().status());
  return zeroing_->Signal(signalled_);
}

absl::Status BufferPool::CatchUp(backend::Queue& queue, uint64_t& seen) {
  RETURN_IF_ERROR(Flush());
  ASSIGN_OR_RETURN(const uint64_t completed, zeroing_->Completed());
  if (completed < enqueued_) RETURN_IF_ERROR(queue.EnqueueWait(*zeroing_, enqueued_));
  seen = enqueued_;
  return absl::OkStatus();
}

absl::Status BufferPool::AwaitZeroing(uint64_t value) {
  RETURN_IF_ERROR(Flush());
  return zeroing_->Wait(value, absl::InfiniteDuration()).status();
}

}  // namespace acceld::worker

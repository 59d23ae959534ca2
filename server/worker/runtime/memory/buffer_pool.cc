#include "server/worker/runtime/memory/buffer_pool.h"

#include <algorithm>
#include <bit>
#include <cstring>

#include "absl/time/time.h"
#include "base/bytes.h"
#include "base/status_macros.h"
#include "base/text.h"

namespace acceld::worker {
namespace {

// Of empty slabs.
constexpr uint64_t kMaxKeptBytes = 256 * kMiB;
// Up to here, zeroing from this thread is quicker than asking the device.
constexpr uint64_t kMaxHostZeroBytes = 128 * kKiB;
// No API asks more of a binding's offset.
constexpr uint64_t kSlotAlignment = 256;
constexpr uint64_t kLargestClass = 256 * kKiB;
constexpr uint64_t kMaxSlabBytes = 2 * kMiB;

// There are four classes to each doubling.
uint64_t SizeClass(uint64_t size) {
  return RoundUp(size, std::max(kSlotAlignment, std::bit_floor(size) / 4));
}

}  // namespace

uint64_t BufferPool::Block::SharedOffset() const {
  return slab->region != nullptr ? slab->region->offset() + range.offset : wire::kNotShared;
}

absl::StatusOr<BufferPool::Block> BufferPool::Take(uint64_t size, Placement placement, bool zero) {
  const uint64_t words = RoundUp(std::max<uint64_t>(size, 1), 4);
  ASSIGN_OR_RETURN(Slab * slab, SlabWithFreeSlot(words, placement));
  uint32_t slot = slab->first_unused;
  if (slab->returned.empty()) {
    ++slab->first_unused;
  } else {
    slot = slab->returned.back();
    if (zero) RETURN_IF_ERROR(Zero(*slab, slot * slab->slot_size, words));
    slab->returned.pop_back();
  }
  if (slab->live++ == 0) empty_bytes_ -= slab->size();
  if (slab->live == slab->slots) with_free_slots_.erase(slab->key());
  const uint64_t share = slab->size() / slab->slots;
  overheads_[placement.type].idle_bytes -= share;
  overheads_[placement.type].padding_bytes += share - size;
  return Block{{slab->buffer.get(), slot * slab->slot_size, size}, slab};
}

absl::StatusOr<BufferPool::Slab*> BufferPool::SlabWithFreeSlot(uint64_t size, Placement placement) {
  const bool small = size <= kLargestClass;
  const uint64_t slot_size = small ? SizeClass(size) : size;
  if (const auto best = with_free_slots_.lower_bound({placement, slot_size, 0});
      best != with_free_slots_.end() && best->second->placement == placement &&
      best->second->slot_size <= (small ? slot_size : size + size / 8)) {
    return best->second;
  }
  // A class doubles, so a session with few buffers holds no more than it uses.
  const uint64_t slots =
      small && device_.SuitsSlabs()
          ? std::clamp<uint64_t>(class_slots_[{placement, slot_size}], 1, kMaxSlabBytes / slot_size)
          : 1;
  auto slab = AddSlab(placement, slot_size, slots);
  if (!absl::IsResourceExhausted(slab.status()) || (slots == 1 && empty_bytes_ == 0)) return slab;
  RETURN_IF_ERROR(Trim());
  return AddSlab(placement, slot_size, 1);
}

absl::StatusOr<BufferPool::Slab*> BufferPool::AddSlab(Placement placement, uint64_t slot_size,
                                                      uint32_t slots) {
  auto slab = std::make_unique<Slab>(placement, slot_size, ++slabs_added_, slots);
  const uint64_t size = slot_size * slots;
  if (placement.share) slab->region = mappable_.Take(size);
  if (slab->region != nullptr) slab->buffer = device_.ImportHostMemory(slab->region->bytes());
  if (slab->buffer == nullptr) {
    slab->region = nullptr;
    ASSIGN_OR_RETURN(slab->buffer, device_.Allocate(size, placement.type));
    if (!slab->buffer->properties().zeroed) RETURN_IF_ERROR(Zero(*slab, 0, size));
  }
  if (slot_size <= kLargestClass) class_slots_[{placement, slot_size}] += slots;
  empty_bytes_ += slab->size();
  overheads_[placement.type].idle_bytes += slab->size();
  with_free_slots_[slab->key()] = slab.get();
  return (slabs_[slabs_added_] = std::move(slab)).get();
}

absl::Status BufferPool::RemoveSlab(const Slab& slab) {
  RETURN_IF_ERROR(Flush());
  RETURN_IF_ERROR(zeroing_->Wait(slab.zeroed_at, absl::InfiniteDuration()).status());
  if (slab.slot_size <= kLargestClass) class_slots_[{slab.placement, slab.slot_size}] -= slab.slots;
  empty_bytes_ -= slab.size();
  overheads_[slab.placement.type].idle_bytes -= slab.size();
  with_free_slots_.erase(slab.key());
  slabs_.erase(slabs_.find(slab.serial));
  return absl::OkStatus();
}

absl::Status BufferPool::Zero(Slab& slab, uint64_t offset, uint64_t size) {
  char* host = slab.buffer->properties().host;
  // A client that maps the block waits for no queue before it writes.
  if (host != nullptr && (size <= kMaxHostZeroBytes || slab.region != nullptr)) {
    std::memset(host + offset, 0, size);
    return absl::OkStatus();
  }
  RETURN_IF_ERROR(zeroing_->Enqueue(backend::Fill{{slab.buffer.get(), offset, size}, 0}));
  slab.zeroed_at = ++enqueued_;
  return absl::OkStatus();
}

absl::Status BufferPool::Give(const Block& block) {
  Slab& slab = *block.slab;
  // What is kept has sizes that the session no longer asks for.
  if (slab.live == 1 && slab.size() <= kMaxKeptBytes &&
      empty_bytes_ + slab.size() > kMaxKeptBytes) {
    RETURN_IF_ERROR(Trim());
  }
  const uint64_t share = slab.size() / slab.slots;
  overheads_[slab.placement.type].idle_bytes += share;
  overheads_[slab.placement.type].padding_bytes -= share - block.range.size;
  slab.returned.push_back(block.range.offset / slab.slot_size);
  if (slab.live-- == slab.slots) with_free_slots_[slab.key()] = &slab;
  if (slab.live > 0) return absl::OkStatus();
  empty_bytes_ += slab.size();
  return slab.size() > kMaxKeptBytes ? RemoveSlab(slab) : absl::OkStatus();
}

absl::Status BufferPool::Trim() {
  std::vector<const Slab*> empty;
  for (const auto& [key, slab] : with_free_slots_) {
    if (slab->live == 0) empty.push_back(slab);
  }
  for (const Slab* slab : empty) RETURN_IF_ERROR(RemoveSlab(*slab));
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

}  // namespace acceld::worker

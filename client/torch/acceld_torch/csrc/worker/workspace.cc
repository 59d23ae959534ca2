#include "worker/workspace.h"

#include <c10/util/Exception.h>

#include <bit>

namespace acceld_torch::worker {

void* Workspace::Allocate(size_t size) {
  if (size == 0) return nullptr;
  const std::lock_guard lock(mutex_);
  if (placement_ != nullptr) {
    if (void* place = placement_->Offer(size)) return place;
  }
  TORCH_CHECK_WITH(OutOfMemoryError, size < uint64_t{1} << 60, "cannot allocate ", size, " bytes");
  Blocks::Block* block = current_->Take(size);
  if (block == nullptr) block = Grow(size);
  block->segment->note.is_recent = true;
  recorded_blocks_ += block->segment->note.is_recorded ? 1 : 0;
  void* memory = std::bit_cast<void*>(block->address);
  blocks_.emplace(memory, block);
  if (placement_ != nullptr) placement_->NoteElsewhere(memory, size);
  return memory;
}

void Workspace::Free(void* memory) {
  if (memory == nullptr) return;
  const std::lock_guard lock(mutex_);
  const auto found = blocks_.find(memory);
  if (found == blocks_.end()) return Placement::NoteReturned();
  const bool is_recorded = found->second->segment->note.is_recorded;
  recorded_blocks_ -= is_recorded ? 1 : 0;
  (is_recorded ? recorded_ : eager_).Give(found->second);
  blocks_.erase(found);
}

void Workspace::SetPlacement(Placement* placement) {
  const std::lock_guard lock(mutex_);
  placement_ = placement;
}

Workspace::Blocks::Block* Workspace::Grow(uint64_t size) {
  const bool is_recording = current_ == &recorded_;
  const char* reason = "";
  uint64_t wanted = Blocks::SegmentSize(size);
  void* memory = host_.allocate(host_.context, wanted, &reason);
  if (memory == nullptr && !is_recording) {
    const bool has_released = Release(eager_, [](const auto&) { return true; });
    if (std::exchange(wanted, Blocks::BlockSize(size)) > wanted || has_released)
      memory = host_.allocate(host_.context, wanted, &reason);
  }
  TORCH_CHECK_WITH(OutOfMemoryError, memory != nullptr, reason);
  return current_->TakeFrom(std::bit_cast<uint64_t>(memory), wanted, {is_recording}, size);
}

bool Workspace::Release(Blocks& heap, const std::function<bool(const Blocks::Segment&)>& may_go) {
  const auto idle = heap.RemoveIdle(may_go);
  if (idle.empty()) return false;
  synchronize_();
  for (const Blocks::Segment& segment : idle)
    host_.release(host_.context, std::bit_cast<void*>(segment.address));
  return true;
}

void Workspace::Trim() {
  forget_recordings_();
  const std::lock_guard lock(mutex_);
  for (Blocks* heap : {&eager_, &recorded_}) Release(*heap, [](const auto&) { return true; });
}

void Workspace::TrimLarge(uint64_t bytes) {
  const std::lock_guard lock(mutex_);
  Release(eager_, [&](const Blocks::Segment& segment) { return segment.size >= bytes; });
}

void Workspace::TrimStale() {
  const auto now = std::chrono::steady_clock::now();
  if (now - looked_at_ < std::chrono::seconds(10)) return;
  looked_at_ = now;
  const std::lock_guard lock(mutex_);
  Release(eager_, [](const Blocks::Segment& segment) { return !segment.note.is_recent; });
  for (Blocks::Segment& segment : eager_.segments()) segment.note.is_recent = false;
}

}  // namespace acceld_torch::worker

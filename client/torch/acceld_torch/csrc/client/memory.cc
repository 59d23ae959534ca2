#include "client/memory.h"

#include <array>
#include <atomic>
#include <bit>
#include <utility>

#include "client/remote.h"

namespace acceld_torch {
namespace {

using Stats = c10::CachingDeviceAllocator::DeviceStats;

// Only the totals over both kinds of segment are kept.
constexpr size_t kAllPools = 0;
constexpr std::array kStats = {&Stats::allocation,      &Stats::segment,
                               &Stats::allocated_bytes, &Stats::active_bytes,
                               &Stats::reserved_bytes,  &Stats::active};

// PyTorch compares tensors' addresses. No process can have these, so code that takes one for the
// host's memory crashes, and reads nothing wrong.
uint64_t MakeUpAddress(uint64_t size) {
  static std::atomic<uint64_t> next = uint64_t{1} << 62;
  return next.fetch_add(size + 4096);
}

}  // namespace

Block* BlockOf(const at::Tensor& tensor) {
  const c10::Storage& storage = tensor.unsafeGetTensorImpl()->unsafe_storage();
  if (storage.nbytes() == 0) return nullptr;
  const c10::DataPtr& memory = storage.data_ptr();
  if (memory.get_deleter() == Memory::Free) return static_cast<Block*>(memory.get_context());
  // PyTorch makes such a storage of another's address, to pickle or to slice that one.
  return Remote::Of(tensor.device()).memory().Find(std::bit_cast<uint64_t>(memory.get()));
}

uint64_t StartOf(const at::Tensor& tensor, const Block& block) {
  return std::bit_cast<uint64_t>(tensor.storage().data()) - block.segment->address;
}

BufferRange RangeOf(const at::Tensor& tensor) {
  const Block* block = BlockOf(tensor);
  const uint64_t offset = tensor.storage_offset() * tensor.itemsize();
  TORCH_CHECK(block != nullptr && offset + tensor.nbytes() <= tensor.storage().nbytes(),
              "the tensor is outside its storage, which has been resized");
  return {block->segment->note.id, StartOf(tensor, *block) + offset, tensor.nbytes()};
}

Block* Memory::Find(uint64_t address) {
  const std::lock_guard lock(mutex_);
  for (const auto& segment : heap_->segments()) {
    if (address - segment.address >= segment.size) continue;
    for (Block* block = segment.first; block != nullptr; block = block->after) {
      if (!block->is_free && address - block->address < block->size) return block;
    }
  }
  TORCH_CHECK(false, "the tensor is on acceld, but has no memory there");
}

c10::DataPtr Memory::Take(uint64_t size, uint64_t stamp) {
  const std::lock_guard lock(mutex_);
  Block* block = heap_->Take(size);
  return block != nullptr ? Lend(block, stamp) : c10::DataPtr();
}

c10::DataPtr Memory::TakeFrom(NewBuffer buffer, uint64_t buffer_size, uint64_t size,
                              uint64_t stamp) {
  const std::lock_guard lock(mutex_);
  stats_.segment[kAllPools].increase(1);
  stats_.reserved_bytes[kAllPools].increase(buffer_size);
  ++stats_.num_device_alloc;
  return Lend(heap_->TakeFrom(MakeUpAddress(buffer_size), buffer_size,
                              {this, buffer.id, std::move(buffer.text)}, size),
              stamp);
}

c10::DataPtr Memory::Lend(Block* block, uint64_t stamp) {
  block->stamp = stamp;
  for (const auto stat : {&Stats::allocation, &Stats::active})
    (stats_.*stat)[kAllPools].increase(1);
  for (const auto stat : {&Stats::allocated_bytes, &Stats::active_bytes})
    (stats_.*stat)[kAllPools].increase(block->size);
  return {std::bit_cast<void*>(block->address), block, Free, device_};
}

void Memory::Free(void* block) {
  auto* freed = static_cast<Block*>(block);
  Memory& memory = *freed->segment->note.owner;
  const std::lock_guard lock(memory.mutex_);
  if (freed->segment->note.is_lost) return;
  Stats& stats = memory.stats_;
  for (const auto stat : {&Stats::allocation, &Stats::active}) (stats.*stat)[kAllPools].decrease(1);
  for (const auto stat : {&Stats::allocated_bytes, &Stats::active_bytes})
    (stats.*stat)[kAllPools].decrease(freed->size);
  memory.heap_->Give(freed);
}

std::vector<uint64_t> Memory::RemoveIdle() {
  const std::lock_guard lock(mutex_);
  std::vector<uint64_t> ids;
  for (const auto& segment : heap_->RemoveIdle([](const auto&) { return true; })) {
    stats_.segment[kAllPools].decrease(1);
    stats_.reserved_bytes[kAllPools].decrease(segment.size);
    ++stats_.num_device_free;
    ids.push_back(segment.note.id);
  }
  return ids;
}

void Memory::Lose() {
  const std::lock_guard lock(mutex_);
  for (auto& segment : heap_->segments()) segment.note.is_lost = true;
  heap_ = new Heap<BufferNote>;
  for (const auto stat : kStats) {
    auto& total = (stats_.*stat)[kAllPools];
    total.decrease(total.current);
  }
}

Stats Memory::stats() {
  const std::lock_guard lock(mutex_);
  return stats_;
}

void Memory::ResetPeaks() {
  const std::lock_guard lock(mutex_);
  for (const auto stat : kStats) (stats_.*stat)[kAllPools].reset_peak();
}

void Memory::ResetTotals() {
  const std::lock_guard lock(mutex_);
  for (const auto stat : kStats) (stats_.*stat)[kAllPools].reset_accumulated();
  stats_.num_ooms = stats_.num_device_alloc = stats_.num_device_free = 0;
}

void Memory::NoteRefusal() {
  const std::lock_guard lock(mutex_);
  ++stats_.num_ooms;
}

}  // namespace acceld_torch

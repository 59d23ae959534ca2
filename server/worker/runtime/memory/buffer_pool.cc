#include "server/worker/runtime/memory/buffer_pool.h"

#include <algorithm>
#include <bit>
#include <cstring>

#include "absl/time/time.h"
#include "backends/features.h"
#include "backends/images.h"
#include "base/bytes.h"
#include "base/status_macros.h"
#include "base/text.h"
#include "server/worker/runtime/memory/image_bytes.h"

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
constexpr uint64_t kImageZeroBytes = 2 * kMiB;

// There are four classes to each doubling.
uint64_t SizeClass(uint64_t size) {
  return RoundUp(size, std::max(kSlotAlignment, std::bit_floor(size) / 4));
}

}  // namespace

uint64_t BufferPool::Block::SharedOffset() const {
  return slab->region != nullptr ? slab->region->offset() + range.offset : wire::kNotShared;
}

uint64_t BufferPool::Block::FinalAddress() const {
  const bool may_move = slab != nullptr && slab->segment != nullptr && !pinned;
  if (may_move || range.buffer == nullptr) return 0;
  const uint64_t base = range.buffer->properties().address;
  return base == 0 ? 0 : base + range.offset;
}

void BufferPool::Block::KeepAddress() {
  if (slab != nullptr && slab->segment != nullptr && !std::exchange(pinned, true))
    slab->segment->AddPins(1);
}

void BufferPool::Block::Refresh() {
  if (slab != nullptr) range.buffer = slab->buffer();
}

absl::StatusOr<std::unique_ptr<backend::Buffer>> BufferPool::TakeFirstBlock(uint64_t size) {
  if (addresses_ == nullptr) return device_.Allocate(size, v1::MEMORY_TYPE_DEVICE_LOCAL);
  addresses_->KeepFirstPage();
  return addresses_->Allocate(size, /*address=*/0);
}

absl::StatusOr<BufferPool::Block> BufferPool::Take(uint64_t size, Placement placement, bool zero,
                                                   uint64_t address) {
  const uint64_t words = RoundUp(std::max<uint64_t>(size, 1), 4);
  ASSIGN_OR_RETURN(Slab * slab, address != 0 && addresses_ != nullptr
                                    ? AddSlab(placement, words, 1, address)
                                    : SlabWithFreeSlot(words, placement));
  uint32_t slot = slab->first_unused;
  if (slab->returned.empty()) {
    ++slab->first_unused;
  } else {
    slot = slab->returned.back();
    if (zero) RETURN_IF_ERROR(Zero(*slab, slot * slab->slot_size, words));
    slab->returned.pop_back();
  }
  return Occupy(*slab, slot, size);
}

BufferPool::Block BufferPool::Occupy(Slab& slab, uint32_t slot, uint64_t size) {
  if (slab.live++ == 0) empty_bytes_ -= slab.size();
  if (slab.live == slab.slots) with_free_slots_.erase(slab.key());
  const uint64_t share = slab.size() / slab.slots;
  overheads_[slab.placement.type].idle_bytes -= share;
  overheads_[slab.placement.type].padding_bytes += share - size;
  return Block{{slab.buffer(), slot * slab.slot_size, size}, &slab};
}

BufferPool::Block BufferPool::Adopt(uint64_t size, std::unique_ptr<backend::Buffer> buffer) {
  auto slab = std::make_unique<Slab>(Placement{v1::MEMORY_TYPE_DEVICE_LOCAL}, size, ++slabs_added_,
                                     /*slots=*/1);
  const backend::Buffer::Properties& properties = buffer->properties();
  const uint64_t bytes = properties.image != nullptr ? properties.image->bytes() : properties.size;
  slab->is_adopted = true;
  slab->footprint = std::max(size, properties.size);
  slab->segment = std::make_unique<Swapper::Segment>(swapper_, std::move(buffer), bytes,
                                                     Swapper::Segment::Kind::kAllocated);
  return Occupy(*Register(std::move(slab)), /*slot=*/0, size);
}

absl::Status BufferPool::ZeroNow(const Block& block, const backend::Buffer& whole) {
  Slab& slab = *block.slab;
  slab.zeroed_at = ++enqueued_;
  absl::Status status = zeroing_->Enqueue(backend::Fill{{&whole, 0, whole.properties().size}, 0});
  // Zero bytes need not be zero texels, where a driver compresses them.
  if (status.ok() && slab.buffer()->properties().image != nullptr) status = ZeroImage(slab);
  RETURN_IF_ERROR(Flush());
  status.Update(zeroing_->Wait(slab.zeroed_at, absl::InfiniteDuration()).status());
  return status;
}

absl::StatusOr<BufferPool::Block> BufferPool::TakeImage(uint64_t size, const ImageShape& shape) {
  auto& images = dynamic_cast<backend::ImageSupport&>(device_);
  auto image = images.CreateImage(shape);
  if (absl::IsResourceExhausted(image.status()) && empty_bytes_ > 0) {
    RETURN_IF_ERROR(Trim());
    image = images.CreateImage(shape);
  }
  RETURN_IF_ERROR(image.status());
  const Block block = Adopt(size, *std::move(image));
  const absl::Status zeroed = ZeroImage(*block.slab);
  if (zeroed.ok()) return block;
  RETURN_IF_ERROR(Give(block));
  return zeroed;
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
                                                      uint32_t slots, uint64_t address) {
  auto slab = std::make_unique<Slab>(placement, slot_size, ++slabs_added_, slots);
  const uint64_t size = slot_size * slots;
  if (placement.share) TakeMappable(*slab, size, address);
  if (slab->owned == nullptr) RETURN_IF_ERROR(TakePrivate(*slab, size, address));
  slab->footprint = slab->buffer()->properties().size;
  return Register(std::move(slab));
}

BufferPool::Slab* BufferPool::Register(std::unique_ptr<Slab> slab) {
  if (slab->slot_size <= kLargestClass && !slab->is_adopted)
    class_slots_[{slab->placement, slab->slot_size}] += slab->slots;
  empty_bytes_ += slab->size();
  overheads_[slab->placement.type].idle_bytes += slab->size();
  with_free_slots_[slab->key()] = slab.get();
  return (slabs_[slabs_added_] = std::move(slab)).get();
}

void BufferPool::TakeMappable(Slab& slab, uint64_t size, uint64_t address) {
  const bool is_stable = addresses_ != nullptr && addresses_->is_host();
  // Small buffers share pages, so each could not have both its address and pages of its own.
  if (is_stable && address != 0 && size <= kLargestClass) return;
  slab.region = mappable_.Take(size);
  if (slab.region == nullptr) return;
  const MappableMemory::Region& region = *slab.region;
  slab.owned = device_.ImportHostMemory(region.bytes());
  if (slab.owned == nullptr) {
    slab.region = nullptr;
  } else if (is_stable) {
    auto stable = addresses_->MapFile(region.fd(), region.offset(), region.bytes().size(), address);
    if (stable != nullptr) slab.owned = std::move(stable);
  }
}

absl::Status BufferPool::TakePrivate(Slab& slab, uint64_t size, uint64_t address) {
  const v1::MemoryType type = slab.placement.type;
  if (addresses_ != nullptr && addresses_->Serves(size, type)) {
    ASSIGN_OR_RETURN(slab.owned, addresses_->Allocate(size, address));
    slab.in_mappings = slab.owned != nullptr;
  }
  if (!slab.in_mappings) {
    ASSIGN_OR_RETURN(slab.owned, device_.Allocate(size, type));
    if (type == v1::MEMORY_TYPE_DEVICE_LOCAL) {
      slab.segment = std::make_unique<Swapper::Segment>(swapper_, std::move(slab.owned), size,
                                                        Swapper::Segment::Kind::kAllocated);
    }
  }
  return slab.buffer()->properties().zeroed ? absl::OkStatus() : Zero(slab, 0, size);
}

absl::Status BufferPool::RemoveSlab(const Slab& slab) {
  RETURN_IF_ERROR(Flush());
  RETURN_IF_ERROR(zeroing_->Wait(slab.zeroed_at, absl::InfiniteDuration()).status());
  if (slab.slot_size <= kLargestClass && !slab.is_adopted)
    class_slots_[{slab.placement, slab.slot_size}] -= slab.slots;
  empty_bytes_ -= slab.size();
  overheads_[slab.placement.type].idle_bytes -= slab.size();
  with_free_slots_.erase(slab.key());
  slabs_.erase(slabs_.find(slab.serial));
  return absl::OkStatus();
}

absl::Status BufferPool::Zero(Slab& slab, uint64_t offset, uint64_t size) {
  char* host = slab.buffer()->properties().host;
  // A client that maps the block waits for no queue before it writes.
  if (host != nullptr && (size <= kMaxHostZeroBytes || slab.region != nullptr)) {
    std::memset(host + offset, 0, size);
    return absl::OkStatus();
  }
  RETURN_IF_ERROR(zeroing_->Enqueue(backend::Fill{{slab.buffer(), offset, size}, 0}));
  slab.zeroed_at = ++enqueued_;
  return absl::OkStatus();
}

absl::Status BufferPool::ZeroImage(Slab& slab) {
  const backend::Buffer* image = slab.buffer();
  if (image->properties().zeroed) return absl::OkStatus();
  slab.zeroed_at = ++enqueued_;
  if (zeros_ == nullptr) {
    ASSIGN_OR_RETURN(auto zeros, device_.Allocate(kImageZeroBytes, v1::MEMORY_TYPE_DEVICE_LOCAL));
    RETURN_IF_ERROR(zeroing_->Enqueue(backend::Fill{{zeros.get(), 0, kImageZeroBytes}, 0}));
    zeros_ = std::move(zeros);
  }
  return RepeatInto({{image, 0, image->properties().image->bytes()}},
                    {zeros_.get(), 0, kImageZeroBytes}, [&](const backend::ImageTransfer& each) {
                      return backend::EnqueueLibraryCall(device_, *zeroing_, each);
                    });
}

absl::Status BufferPool::Give(const Block& block) {
  Slab& slab = *block.slab;
  if (block.pinned) slab.segment->AddPins(-1);
  // What is kept has sizes that the session no longer asks for.
  if (slab.live == 1 && !slab.is_adopted && slab.size() <= kMaxKeptBytes &&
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
  return slab.size() > kMaxKeptBytes || slab.is_adopted ? RemoveSlab(slab) : absl::OkStatus();
}

absl::Status BufferPool::Trim() {
  std::vector<const Slab*> empty;
  for (const auto& [key, slab] : with_free_slots_) {
    if (slab->live == 0) empty.push_back(slab);
  }
  for (const Slab* slab : empty) RETURN_IF_ERROR(RemoveSlab(*slab));
  if (addresses_ != nullptr) addresses_->Trim();
  return absl::OkStatus();
}

wire::PoolOverheads BufferPool::overheads() const {
  wire::PoolOverheads all = overheads_;
  all[v1::MEMORY_TYPE_DEVICE_LOCAL].idle_bytes +=
      device_.UnusedBytes() + (addresses_ != nullptr ? addresses_->UnusedBytes() : 0);
  return all;
}

absl::Status BufferPool::PrepareToSwap() {
  RETURN_IF_ERROR(Trim());
  RETURN_IF_ERROR(Flush());
  return zeroing_->Wait(signalled_, absl::InfiniteDuration()).status();
}

absl::Status BufferPool::Read(
    const Block& block, uint64_t offset, uint64_t size, char* target,
    absl::FunctionRef<absl::Status(const backend::Range&, uint64_t)> copy) const {
  const Slab* slab = block.slab;
  offset += block.range.offset;
  if (swapper_.swapped_bytes() > 0 && slab != nullptr && slab->in_mappings) {
    const uint64_t first = slab->owned->properties().address + offset;
    return addresses_->ForEachSegment(first, size, [&](const auto& segment, uint64_t start) {
      const uint64_t from = std::max(first, start);
      const uint64_t length = std::min(first + size, start + segment.size()) - from;
      if (segment.buffer() != nullptr)
        return copy({segment.buffer(), from - start, length}, from - first);
      std::memcpy(target + (from - first), segment.host_copy() + (from - start), length);
      return absl::OkStatus();
    });
  }
  if (slab == nullptr || slab->buffer() != nullptr)
    return copy({block.range.buffer, offset, size}, 0);
  std::memcpy(target, slab->segment->host_copy() + offset, size);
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

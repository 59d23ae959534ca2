// Hands out a device's memory, zeroed, and keeps what is freed for reuse. Small sizes are rounded
// to a class and share slabs; a large one has a slab to itself. Memory fresh from a driver may hold
// another process's bytes, so only reused memory is ever handed out as it is.
// Belongs to the worker's main thread.
#pragma once

#include <cstdint>
#include <memory>
#include <tuple>
#include <utility>
#include <vector>

#include "absl/container/btree_map.h"
#include "absl/container/flat_hash_map.h"
#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "acceld/v1/device.pb.h"
#include "backends/backend.h"
#include "base/api/images.h"
#include "base/os/file.h"
#include "server/protocol/wire.h"
#include "server/worker/runtime/memory/address_space.h"
#include "server/worker/runtime/memory/mappable_memory.h"
#include "server/worker/runtime/memory/swapper.h"

namespace acceld::worker {

class BufferPool {
 private:
  struct Slab;

 public:
  struct Placement {
    auto operator<=>(const Placement&) const = default;
    template <typename Hash>
    friend Hash AbslHashValue(Hash hash, const Placement& placement) {
      return Hash::combine(std::move(hash), placement.type, placement.share);
    }

    v1::MemoryType type{};
    // In the mappable memory, if the backend can import that.
    bool share = false;
  };

  struct Block {
    // In the mappable memory, or wire::kNotShared.
    uint64_t SharedOffset() const;

    // 0 if the device has no addresses, or while swapping could still change it.
    uint64_t FinalAddress() const;
    // Makes it so once the block is on the device, if need be by keeping it there.
    void KeepAddress();
    // After swapping, which may have given it another Buffer, or none.
    void Refresh();

    // Its size is the one asked for. Its offset suits any binding.
    backend::Range range;
    // Null for memory that is not the pool's.
    Slab* slab = nullptr;
    bool pinned = false;
  };

  // The pool has `zeroing_queue` to itself.
  BufferPool(backend::Device& device, std::unique_ptr<backend::Queue> zeroing_queue, Fd mappable)
      : device_(device),
        mappable_(std::move(mappable)),
        swapper_(device),
        addresses_(AddressSpace::Create(device, swapper_)),
        zeroing_(std::move(zeroing_queue)) {}

  // Memory for the worker itself. While it lasts or after it, a session's first buffers need not
  // wait for the driver to map anything.
  absl::StatusOr<std::unique_ptr<backend::Buffer>> TakeFirstBlock(uint64_t size);
  bool has_stable_addresses() const { return addresses_ != nullptr; }

  // At `address`, unless that is 0 or cannot be had. Nothing is swapped out.
  absl::StatusOr<Block> Take(uint64_t size, Placement placement, bool zero, uint64_t address = 0);
  // It counts as `size` bytes or more, and is never used again for another.
  absl::StatusOr<Block> TakeImage(uint64_t size, const ImageShape& shape);
  // The same for device-local memory that the caller has made, as it is.
  Block Adopt(uint64_t size, std::unique_ptr<backend::Buffer> buffer);
  // For an adopted block that lies in `whole`. It returns once all of that is zero.
  absl::Status ZeroNow(const Block& block, const backend::Buffer& whole);
  // No work but the pool's own uses `block`.
  absl::Status Give(const Block& block);
  // Returns every empty slab to the driver.
  absl::Status Trim();

  // Makes `queue` wait until every block taken so far is zeroed. `seen` is the caller's record, for
  // that queue, of how far this has been done.
  absl::Status OrderAfterZeroing(backend::Queue& queue, uint64_t& seen) {
    return seen == enqueued_ ? absl::OkStatus() : CatchUp(queue, seen);
  }
  // Starts the zeroing that has been enqueued.
  absl::Status Flush();

  wire::PoolOverheads overheads() const;

  // Gives back what is idle, and waits for the pool's own work.
  absl::Status PrepareToSwap();
  Swapper& swapper() { return swapper_; }
  // Reads `size` bytes of `block` from `offset` on. What is swapped out is copied to `target` at
  // once. `copy` is called for each other part, with its offset in `target`.
  absl::Status Read(const Block& block, uint64_t offset, uint64_t size, char* target,
                    absl::FunctionRef<absl::Status(const backend::Range&, uint64_t)> copy) const;

 private:
  // Slabs with a free slot are tried in this order: the best fit, and then the oldest, so that
  // newer ones can empty.
  using Key = std::tuple<Placement, uint64_t /*slot size*/, uint64_t /*serial*/>;

  // One allocation from the driver, in equal slots.
  struct Slab {
    Key key() const { return {placement, slot_size, serial}; }
    uint64_t size() const { return footprint; }
    // Null while `segment` is swapped out.
    const backend::Buffer* buffer() const { return segment ? segment->buffer() : owned.get(); }

    Placement placement;
    uint64_t slot_size = 0;
    uint64_t serial = 0;
    uint32_t slots = 0;
    uint32_t live = 0;
    // The slots from this one on have never been handed out, and are zeros.
    uint32_t first_unused = 0;
    std::vector<uint32_t> returned;
    // The value of the zeroing queue after which nothing there writes to it.
    uint64_t zeroed_at = 0;
    uint64_t footprint = 0;
    // Null unless its buffer is this memory.
    std::unique_ptr<MappableMemory::Region> region;
    // It has one of these two: the second if it is swapped out as a whole.
    std::unique_ptr<backend::Buffer> owned;
    std::unique_ptr<Swapper::Segment> segment;
    // Whether `owned` is swapped out in the mappings of the address space.
    bool in_mappings = false;
    bool is_adopted = false;
  };

  absl::StatusOr<Slab*> SlabWithFreeSlot(uint64_t size, Placement placement);
  absl::StatusOr<Slab*> AddSlab(Placement placement, uint64_t slot_size, uint32_t slots,
                                uint64_t address = 0);
  // For one that has its memory, and is empty.
  Slab* Register(std::unique_ptr<Slab> slab);
  Block Occupy(Slab& slab, uint32_t slot, uint64_t size);
  // Leaves the slab without memory if it cannot be shared.
  void TakeMappable(Slab& slab, uint64_t size, uint64_t address);
  absl::Status TakePrivate(Slab& slab, uint64_t size, uint64_t address);
  absl::Status RemoveSlab(const Slab& slab);
  absl::Status Zero(Slab& slab, uint64_t offset, uint64_t size);
  absl::Status ZeroImage(Slab& slab);
  absl::Status CatchUp(backend::Queue& queue, uint64_t& seen);

  backend::Device& device_;
  MappableMemory mappable_;
  Swapper swapper_;
  // Null if the device has no stable addresses.
  const std::unique_ptr<AddressSpace> addresses_;
  absl::flat_hash_map<uint64_t, std::unique_ptr<Slab>> slabs_;
  absl::btree_map<Key, Slab*> with_free_slots_;
  // How many slots each size class has.
  absl::flat_hash_map<std::pair<Placement, uint64_t>, uint64_t> class_slots_;
  uint64_t slabs_added_ = 0;
  uint64_t empty_bytes_ = 0;
  wire::PoolOverheads overheads_{};

  // What images are zeroed from, once there has been one.
  std::unique_ptr<backend::Buffer> zeros_;
  const std::unique_ptr<backend::Queue> zeroing_;
  uint64_t enqueued_ = 0;
  uint64_t signalled_ = 0;
};

}  // namespace acceld::worker

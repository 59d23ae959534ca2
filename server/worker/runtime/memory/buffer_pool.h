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
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "acceld/v1/device.pb.h"
#include "backends/backend.h"
#include "base/os/file.h"
#include "server/protocol/wire.h"
#include "server/worker/runtime/memory/mappable_memory.h"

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

    // Its size is the one asked for. Its offset suits any binding.
    backend::Range range;
    Slab* slab = nullptr;
  };

  // The pool has `zeroing_queue` to itself.
  BufferPool(backend::Device& device, std::unique_ptr<backend::Queue> zeroing_queue, Fd mappable)
      : device_(device), mappable_(std::move(mappable)), zeroing_(std::move(zeroing_queue)) {}

  absl::StatusOr<Block> Take(uint64_t size, Placement placement, bool zero);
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

  const wire::PoolOverheads& overheads() const { return overheads_; }

 private:
  // Slabs with a free slot are tried in this order: the best fit, and then the oldest, so that
  // newer ones can empty.
  using Key = std::tuple<Placement, uint64_t /*slot size*/, uint64_t /*serial*/>;

  // One allocation from the driver, in equal slots.
  struct Slab {
    Key key() const { return {placement, slot_size, serial}; }
    uint64_t size() const { return buffer->properties().size; }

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
    // Null unless `buffer` is an import of it.
    std::unique_ptr<MappableMemory::Region> region;
    std::unique_ptr<backend::Buffer> buffer;
  };

  absl::StatusOr<Slab*> SlabWithFreeSlot(uint64_t size, Placement placement);
  absl::StatusOr<Slab*> AddSlab(Placement placement, uint64_t slot_size, uint32_t slots);
  absl::Status RemoveSlab(const Slab& slab);
  absl::Status Zero(Slab& slab, uint64_t offset, uint64_t size);
  absl::Status CatchUp(backend::Queue& queue, uint64_t& seen);

  backend::Device& device_;
  MappableMemory mappable_;
  absl::flat_hash_map<uint64_t, std::unique_ptr<Slab>> slabs_;
  absl::btree_map<Key, Slab*> with_free_slots_;
  // How many slots each size class has.
  absl::flat_hash_map<std::pair<Placement, uint64_t>, uint64_t> class_slots_;
  uint64_t slabs_added_ = 0;
  uint64_t empty_bytes_ = 0;
  wire::PoolOverheads overheads_{};

  const std::unique_ptr<backend::Queue> zeroing_;
  uint64_t enqueued_ = 0;
  uint64_t signalled_ = 0;
};

}  // namespace acceld::worker

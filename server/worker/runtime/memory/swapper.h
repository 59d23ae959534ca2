// Moves a worker's device memory to the host and back, in whole allocations of the driver's. No
// work is unfinished on what it moves. Belongs to the worker's main thread.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <set>
#include <span>
#include <tuple>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "backends/backend.h"
#include "base/api/images.h"
#include "server/protocol/wire.h"
#include "server/worker/runtime/memory/swap_copier.h"

namespace acceld::worker {

class Swapper {
 public:
  // One allocation that can be moved.
  class Segment {
   public:
    enum class Kind : uint8_t {
      // From Device::Allocate, or an image. It comes back as another Buffer, at any address.
      kAllocated,
      // From VirtualMemory::MapPages. It comes back at the same address.
      kMapped,
    };

    // `size` is what `buffer` was asked for with, or the bytes of an image.
    Segment(Swapper& swapper, std::unique_ptr<backend::Buffer> buffer, uint64_t size, Kind kind);
    Segment(const Segment&) = delete;
    Segment& operator=(const Segment&) = delete;
    ~Segment() { swapper_.Remove(*this); }

    uint64_t size() const { return size_; }
    // Exactly one of these is null.
    const backend::Buffer* buffer() const { return buffer_.get(); }
    const char* host_copy() const { return host_copy_.get(); }
    // While it has pins, it stays on the device once it is there.
    void AddPins(int count);

   private:
    friend class Swapper;

    Swapper& swapper_;
    const uint64_t size_;
    // What it takes of the device.
    const uint64_t footprint_;
    const uint64_t address_;
    const Kind kind_;
    std::optional<ImageShape> image_;
    const uint64_t serial_;
    std::unique_ptr<backend::Buffer> buffer_;
    std::shared_ptr<char> host_copy_;
    int64_t pins_ = 0;
  };

  explicit Swapper(backend::Device& device) : device_(device) {}

  uint64_t swapped_bytes() const { return swapped_bytes_; }
  wire::SwapState state() const;

  // As the messages say. They call `progress` along the way. After an error, every segment is whole
  // in one place or the other.
  absl::Status SwapOut(const wire::SwapOut& request, absl::FunctionRef<void()> progress);
  absl::Status SwapIn(const wire::SwapIn& request, absl::FunctionRef<void()> progress);
  // Gives back the ring and its threads, unless something is swapped out.
  void Trim() {
    if (swapped_.empty()) copier_ = nullptr;
  }

 private:
  // In order of footprint, and then of age.
  using Entry = std::tuple<uint64_t, uint64_t, Segment*>;
  using Batch = std::span<Segment* const>;

  // A segment changes only between Remove and Add.
  void Add(Segment& segment);
  void Remove(Segment& segment);
  std::vector<Segment*> ChooseToSwapOut(const wire::SwapOut& request) const;
  absl::Status InBatches(const std::vector<Segment*>& segments, uint64_t batch_bytes,
                         absl::Status (Swapper::*move)(Batch), absl::FunctionRef<void()> progress);
  absl::Status MoveOut(Batch batch);
  absl::Status MoveIn(Batch batch);
  absl::StatusOr<std::unique_ptr<backend::Buffer>> AllocateAgain(const Segment& segment);

  backend::Device& device_;
  std::set<Entry> movable_;
  std::set<Entry> swapped_;
  uint64_t swapped_bytes_ = 0;
  uint64_t pinned_bytes_ = 0;
  uint64_t segments_added_ = 0;
  // Kept while anything is swapped out.
  std::unique_ptr<SwapCopier> copier_;
};

}  // namespace acceld::worker

// Device memory that the commands of one queue use for a moment, one after another. It is given
// back as soon as they have finished. Belongs to the worker's main thread.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "acceld/v1/device.pb.h"
#include "backends/backend.h"
#include "base/bytes.h"
#include "base/status_macros.h"

namespace acceld::worker {

class ScratchBuffers {
 public:
  explicit ScratchBuffers(backend::Device& device) : device_(device) {}

  // It lasts until the queue reaches `value`. Ranges of different slots do not overlap.
  absl::StatusOr<backend::Range> Take(size_t slot, uint64_t size, uint64_t value) {
    auto entry = std::ranges::find_if(entries_, [&](const Entry& other) {
      return other.slot == slot && other.buffer->properties().size >= size;
    });
    if (entry == entries_.end()) {
      ASSIGN_OR_RETURN(auto buffer,
                       device_.Allocate(RoundUp(size, 4), v1::MEMORY_TYPE_DEVICE_LOCAL));
      entry = entries_.insert(entries_.end(), {slot, std::move(buffer)});
    }
    entry->last_use = value;
    return backend::Range{entry->buffer.get(), 0, size};
  }

  void Retire(uint64_t completed) {
    std::erase_if(entries_, [&](const Entry& entry) { return entry.last_use <= completed; });
  }

 private:
  struct Entry {
    size_t slot = 0;
    std::unique_ptr<backend::Buffer> buffer;
    uint64_t last_use = 0;
  };

  backend::Device& device_;
  std::vector<Entry> entries_;
};

}  // namespace acceld::worker

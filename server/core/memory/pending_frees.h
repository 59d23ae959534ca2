// The buffers whose frees have begun, in that order. They nearly always end in the same order, for
// which a tree would cost a tenth of an allocation's time. The session's lock guards it.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <memory>

#include "server/core/model/buffer.h"
#include "server/core/model/device.h"

namespace acceld::core {

class PendingFrees {
 public:
  struct Entry {
    uint64_t sequence;
    // Null if it has ended before an earlier one.
    std::shared_ptr<Buffer> buffer;
  };

  const std::deque<Entry>& entries() const { return entries_; }
  size_t size() const { return entries_.size() - ended_; }

  // Its `free_sequence` is higher than any before.
  void Add(const std::shared_ptr<Buffer>& buffer) {
    entries_.push_back({buffer->free_sequence, buffer});
  }

  // It need not be there.
  void Remove(uint64_t sequence) {
    if (!entries_.empty() && entries_.front().sequence == sequence) {
      ended_ -= entries_.front().buffer == nullptr ? 1 : 0;
      return entries_.pop_front();
    }
    const auto entry = std::ranges::lower_bound(entries_, sequence, {}, &Entry::sequence);
    if (entry == entries_.end() || entry->sequence != sequence || entry->buffer == nullptr) return;
    entry->buffer = nullptr;
    ++ended_;
    if (2 * ended_ > entries_.size()) Compact();
  }

  void RemoveAllOf(const Device* device) {
    Compact();
    std::erase_if(entries_, [&](const Entry& each) { return each.buffer->device.get() == device; });
  }

 private:
  void Compact() {
    std::erase_if(entries_, [](const Entry& each) { return each.buffer == nullptr; });
    ended_ = 0;
  }

  std::deque<Entry> entries_;
  size_t ended_ = 0;
};

}  // namespace acceld::core

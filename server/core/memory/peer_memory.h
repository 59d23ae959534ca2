// Memory on one GPU that two workers of a session both have, for copies between their backends.
// The session's lock guards it.
#pragma once

#include <algorithm>
#include <memory>
#include <utility>
#include <vector>

#include "server/core/accounting/ledger.h"
#include "server/core/memory/memory_manager.h"
#include "server/core/model/buffer.h"
#include "server/core/model/device.h"

namespace acceld::core {

struct PeerMemory {
  // Null if that device's worker does not have it.
  Buffer* BufferOn(const Device& device) const {
    const auto found =
        std::ranges::find(buffers, &device, [](const auto& each) { return each->device.get(); });
    return found != buffers.end() ? found->get() : nullptr;
  }

  Reservation charge;
  std::vector<std::shared_ptr<Buffer>> buffers = {};
};

// Keeps the peer memory that no copy is using.
class PeerMemoryPool {
 public:
  explicit PeerMemoryPool(MemoryManager& memory) : memory_(memory) {}

  // Null if there is none between these two.
  std::unique_ptr<PeerMemory> Take(const Device& first, const Device& second) {
    const auto found = std::ranges::find_if(idle_, [&](const auto& peer) {
      return peer->BufferOn(first) != nullptr && peer->BufferOn(second) != nullptr;
    });
    if (found == idle_.end()) return nullptr;
    auto peer = std::move(*found);
    idle_.erase(found);
    return peer;
  }
  void Keep(std::unique_ptr<PeerMemory> peer) { idle_.push_back(std::move(peer)); }
  void Free(const PeerMemory& peer) {
    for (const auto& buffer : peer.buffers) memory_.Free(buffer);
  }

  // Frees what `device` has or, if that is null, all.
  void FreeIdle(const Device* device) {
    std::erase_if(idle_, [&](const auto& peer) {
      const bool freed = device == nullptr || peer->BufferOn(*device) != nullptr;
      if (freed) Free(*peer);
      return freed;
    });
  }

 private:
  MemoryManager& memory_;
  std::vector<std::unique_ptr<PeerMemory>> idle_;
};

}  // namespace acceld::core

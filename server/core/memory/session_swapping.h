// A session's part in swapping. It tells each shared heap what the session has and wants there, and
// has the workers carry out the heap's orders. All of a session's devices on one heap come and go
// together. The session's lock guards it.
#pragma once

#include <cstdint>
#include <deque>
#include <memory>
#include <optional>
#include <vector>

#include "acceld/v1/device.pb.h"
#include "acceld/v1/session.pb.h"
#include "server/core/accounting/ledger.h"
#include "server/core/model/device.h"
#include "server/core/swapping/holdings.h"
#include "server/core/swapping/shared_heap.h"
#include "server/core/util/session_timers.h"

namespace acceld::core {

// A wait for all of the session's memory to be on a device, with room for more. Once it is granted,
// it keeps that room: destroy it, and charge the memory without releasing the session's lock.
// Destroying it earlier gives up.
struct CapacityRequest {
  Growth growth;
  uint64_t serial = 0;
  Reservation capacity;
  bool decided = false;
  std::optional<Shortage> refusal = {};
};

class SessionSwapping {
 public:
  SessionSwapping(SharedHeaps& heaps, Ledger& ledger, SessionTimers& timers)
      : shared_heaps_(heaps), ledger_(ledger), timers_(timers) {}

  // Before anything is charged to a new device.
  void Attach(Device& device, v1::Priority priority);
  // Null if that device's memory is not swapped. It may be refused already.
  std::shared_ptr<CapacityRequest> Request(const v1::Device& device, const Growth& growth);

  // Whether others have yet to make room for what a driver has taken.
  bool is_overdrawn() const;

  // Call it after the pending operations and allocations have been tried. Returns whether they must
  // be tried again.
  bool Settle(const DeviceList& devices);

 private:
  struct Heap {
    Heap(SharedHeap& shared, Ledger& ledger, SessionTimers& timers);

    SharedHeap::Member member;
    v1::Priority priority = v1::PRIORITY_NORMAL;
    // What the shared heap knows, and has said.
    Holdings published;
    SharedHeap::Orders orders;
    // What it has set aside, and no device has taken.
    Reservation reserved;
    // Oldest first. Only the first is claimed.
    std::deque<std::weak_ptr<CapacityRequest>> requests;
    // Makes up for what a driver has taken already.
    std::shared_ptr<CapacityRequest> overdraft;
    // Its devices that are not lost, during Settle.
    std::vector<Device*> devices;
    bool refusing = false;
  };

  Heap* Find(const v1::Device& device);
  std::shared_ptr<CapacityRequest> Request(Heap& heap, const Growth& growth);
  bool Settle(Heap& heap, const DeviceList& devices);
  Holdings Survey(Heap& heap, const DeviceList& devices);
  // These return whether they have changed anything.
  static bool Sync(Heap& heap, const Holdings& holdings);
  static bool SwapOut(Heap& heap);
  static bool SwapIn(Heap& heap);
  static bool ReleaseReserved(Heap& heap);
  static bool SetAdmission(Heap& heap);
  static void EndClaim(Heap& heap, const std::optional<Shortage>& refusal);

  SharedHeaps& shared_heaps_;
  Ledger& ledger_;
  SessionTimers& timers_;
  std::vector<std::unique_ptr<Heap>> heaps_;
  uint64_t requests_made_ = 0;
};

}  // namespace acceld::core

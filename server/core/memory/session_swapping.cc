#include "server/core/memory/session_swapping.h"

#include <algorithm>
#include <utility>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "absl/time/time.h"
#include "base/text.h"
#include "server/core/model/buffer.h"
#include "server/core/model/device_memory.h"
#include "server/core/model/residency.h"
#include "server/protocol/wire.h"

namespace acceld::core {
namespace {

// One that waits for its turn on the device is not idle. It stops waiting when it is paused.
bool HasWork(const Device* device) {
  return std::ranges::any_of(device->queues(), [](const auto& entry) {
    return entry.second->IsRunning() || entry.second->awaits_turn;
  });
}

bool IsSwapping(const Device* device) {
  return device->memory().residency().move() != Residency::Move::kNone;
}

void AddHoldings(const DeviceMemory& memory, Holdings& holdings) {
  const Residency& residency = memory.residency();
  const uint64_t movable = memory.movable_bytes();
  holdings.has_worker = true;
  holdings.movable += movable;
  holdings.slack += memory.slack_bytes();
  holdings.fixed += memory.resident_bytes() - movable;
  holdings.swapped += memory.swapped_bytes();
  holdings.host_charge += residency.host_bytes();
  holdings.unit = std::max(holdings.unit, std::min(residency.reported().unit_bytes, kAbsurdSize));
  holdings.outgoing += residency.outgoing();
  holdings.reserved += memory.incoming_bytes();
  holdings.moving |= residency.move() != Residency::Move::kNone;
  holdings.refusals += residency.refusals();
}

}  // namespace

SessionSwapping::Heap::Heap(SharedHeap& shared, Ledger& ledger, SessionTimers& timers)
    // Releasing the session's lock after the task settles it.
    : member(shared, [&timers] { timers.After(absl::ZeroDuration(), [] {}); }),
      reserved(ledger, {shared.account()}) {}

SessionSwapping::Heap* SessionSwapping::Find(const v1::Device& device) {
  SharedHeap* shared = shared_heaps_.Of(device);
  if (shared == nullptr) return nullptr;
  for (const auto& heap : heaps_) {
    if (&heap->member.heap() == shared) return heap.get();
  }
  return heaps_.emplace_back(std::make_unique<Heap>(*shared, ledger_, timers_)).get();
}

void SessionSwapping::Attach(Device& device, v1::Priority priority) {
  Heap* heap = Find(device.info());
  if (heap == nullptr) return;
  heap->priority = priority;
  device.memory().Share(heap->member);
}

std::shared_ptr<CapacityRequest> SessionSwapping::Request(const v1::Device& device,
                                                          const Growth& growth) {
  Heap* heap = Find(device);
  return heap != nullptr ? Request(*heap, growth) : nullptr;
}

std::shared_ptr<CapacityRequest> SessionSwapping::Request(Heap& heap, const Growth& growth) {
  auto request = std::make_shared<CapacityRequest>(
      growth, ++requests_made_, Reservation(ledger_, {heap.member.heap().account()}));
  request->refusal = heap.member.Check(growth);
  request->decided = request->refusal.has_value();
  if (!request->decided) heap.requests.push_back(request);
  return request;
}

bool SessionSwapping::is_overdrawn() const {
  return std::ranges::any_of(heaps_, [](const auto& heap) {
    return heap->overdraft != nullptr && !heap->overdraft->decided;
  });
}

bool SessionSwapping::Settle(const DeviceList& devices) {
  bool again = false;
  for (const auto& heap : heaps_) again |= Settle(*heap, devices);
  return again;
}

bool SessionSwapping::Settle(Heap& heap, const DeviceList& devices) {
  const Holdings holdings = Survey(heap, devices);
  if (std::exchange(heap.refusing, false)) {
    for (Device* device : heap.devices) device->memory().residency().SetRefusal(absl::OkStatus());
  }
  bool changed = (holdings != heap.published || heap.member.has_news()) && Sync(heap, holdings);
  if (heap.orders.swap_out > 0) changed |= SwapOut(heap);
  changed |= heap.orders.served ? SwapIn(heap) : ReleaseReserved(heap);
  return SetAdmission(heap) || changed;
}

Holdings SessionSwapping::Survey(Heap& heap, const DeviceList& devices) {
  Holdings holdings{.priority = heap.priority,
                    .outgoing = heap.orders.swap_out,
                    .reserved = heap.reserved.bytes()};
  bool used = false;
  bool wanted = false;
  heap.devices.clear();
  for (const auto& device : devices) {
    DeviceMemory& memory = device->memory();
    if (memory.member() != &heap.member) continue;
    if (!device->lost().ok()) {
      holdings.leaving += memory.resident_bytes();
      continue;
    }
    heap.devices.push_back(device.get());
    AddHoldings(memory, holdings);
    used |= memory.residency().TakeUsed();
    wanted |= memory.residency().TakeWanted();
    if (memory.TakeOverdraft()) heap.overdraft = Request(heap, {});
  }
  const bool running = std::ranges::any_of(heap.devices, HasWork);
  heap.member.NoteActivity(running, used);
  holdings.drained = heap.orders.paused && !running;
  holdings.claims = wanted && holdings.swapped > 0;
  for (; !heap.requests.empty(); heap.requests.pop_front()) {
    const auto request = heap.requests.front().lock();
    if (request == nullptr) continue;
    holdings.claims = true;
    holdings.growth = request->growth;
    holdings.request = request->serial;
    break;
  }
  // Its last piece may be back before the heap has heard of that.
  holdings.claims |= wanted && heap.orders.served;
  return holdings;
}

bool SessionSwapping::Sync(Heap& heap, const Holdings& holdings) {
  heap.published = holdings;
  const SharedHeap::Orders earlier = heap.orders;
  heap.orders = heap.member.Sync(holdings, heap.reserved);
  if (heap.orders.swap_out == 0 && heap.orders.paused) {
    heap.orders.swap_out = earlier.swap_out;
    heap.orders.swap_out_limit = earlier.swap_out_limit;
  }
  if (heap.orders.decided) EndClaim(heap, heap.orders.refusal);
  // The heap has made changes of its own to what it was told.
  const bool stale = heap.orders.decided || heap.orders.swap_out != earlier.swap_out;
  if (stale) heap.published = {.request = UINT64_MAX};
  return stale || heap.orders.paused != earlier.paused;
}

void SessionSwapping::EndClaim(Heap& heap, const std::optional<Shortage>& refusal) {
  if (heap.published.request != 0) {
    if (const auto request = heap.requests.front().lock()) {
      request->decided = true;
      request->refusal = refusal;
      if (!refusal)
        heap.reserved.MoveTo(request->capacity,
                             std::min(heap.reserved.bytes(), request->growth.bytes));
    }
    heap.requests.pop_front();
  } else if (refusal) {
    heap.refusing = true;
    const absl::Status error = refusal->ToError(
        absl::StrCat("bring the session's ", FormatSize(refusal->required), " back from the host"));
    for (Device* device : heap.devices) device->memory().residency().SetRefusal(error);
  }
}

bool SessionSwapping::SwapOut(Heap& heap) {
  if (std::ranges::any_of(heap.devices, HasWork) || std::ranges::any_of(heap.devices, IsSwapping))
    return false;
  uint64_t bytes = std::exchange(heap.orders.swap_out, 0);
  uint64_t limit = heap.orders.swap_out_limit;
  for (Device* device : heap.devices) {
    DeviceMemory& memory = device->memory();
    const uint64_t share = std::min(bytes, memory.movable_bytes() + memory.slack_bytes());
    // Later devices get what this one leaves, and the heap asks again if that is too little.
    const wire::SwapOut request{
        share, std::min(limit, share + std::min(limit, memory.residency().reported().unit_bytes))};
    if (share == 0 || limit == 0 || !memory.residency().BeginSwapOut(request)) continue;
    device->RaiseMemoryLimit();
    device->worker().Send(request);
    bytes -= share;
    limit -= request.limit;
  }
  return true;
}

bool SessionSwapping::SwapIn(Heap& heap) {
  for (Device* device : heap.devices) {
    DeviceMemory& memory = device->memory();
    const uint64_t swapped = memory.swapped_bytes();
    if (swapped == 0) continue;
    // One device at a time, so that each gets room for a whole unit.
    if (IsSwapping(device)) return false;
    const uint64_t capacity = std::min(swapped, memory.incoming_bytes() + heap.reserved.bytes());
    if (capacity < std::min(swapped, memory.residency().reported().unit_bytes) || capacity == 0)
      return false;
    memory.BeginSwapIn(heap.reserved, capacity);
    device->worker().Send(wire::SwapIn{capacity == swapped ? UINT64_MAX : capacity});
    return true;
  }
  return false;
}

bool SessionSwapping::ReleaseReserved(Heap& heap) {
  bool released = heap.reserved.bytes() > 0;
  heap.reserved.Resize(0);
  for (Device* device : heap.devices) {
    if (device->memory().incoming_bytes() == 0 || IsSwapping(device)) continue;
    device->memory().ReleaseIncoming();
    released = true;
  }
  return released;
}

bool SessionSwapping::SetAdmission(Heap& heap) {
  using enum Residency::Admission;
  auto admission = heap.member.heap().has_claims() ? kFewAtATime : kAll;
  for (const Device* device : heap.devices) {
    if (device->memory().swapped_bytes() > 0) admission = std::max(admission, kHostOnly);
    if (heap.orders.paused || IsSwapping(device)) admission = kNone;
  }
  bool opened = false;
  for (Device* device : heap.devices)
    opened |= device->memory().residency().SetAdmission(admission);
  return opened;
}

}  // namespace acceld::core

// What one worker is charged, and the buffers that it has. The charges last until the worker has
// been reaped, although the buffers cease to count when it is lost. The session's lock guards it.
#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <memory>
#include <optional>
#include <span>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/status.h"
#include "acceld/v1/device.pb.h"
#include "acceld/v1/session.pb.h"
#include "server/core/accounting/ledger.h"
#include "server/core/model/buffer.h"
#include "server/core/model/residency.h"
#include "server/core/swapping/shared_heap.h"
#include "server/protocol/wire.h"

namespace acceld::core {

// What one worker is charged on one heap.
struct HeapCharges {
  // To every budget but the heap: buffers, wherever they are, and on the first heap the worker's
  // overhead.
  Reservation used;
  // To the same budgets, on the first heap: programs, and whatever else the driver has taken.
  Reservation driver;
  // To the heap alone: what is really there of those two, and of the pool's padding. So what fits
  // the other budgets depends neither on swapping nor on the pool's history.
  Reservation resident;
  Reservation idle;
  // As the worker has reported them.
  wire::PoolOverhead pool = {};
};

class DeviceMemory {
 public:
  // Where its charges go. All begin empty.
  struct Charges {
    // One for each of the device's heaps.
    std::vector<HeapCharges> heaps;
    // For the memory that the worker shares with the daemon.
    Reservation channel;
    // For what it has swapped out. Both charge the host's heap.
    Reservation swapped;
  };

  // `info` outlives it.
  DeviceMemory(const v1::Device& info, Charges charges)
      : info_(info),
        heaps_(std::move(charges.heaps)),
        channel_(std::move(charges.channel)),
        residency_(std::move(charges.swapped)) {}

  // Charges. `movable` memory can be swapped out. With `keep_headroom`, a shortage may be of the
  // heap's headroom alone.
  std::optional<Shortage> TryCharge(int heap, uint64_t bytes, bool movable = false,
                                    bool keep_headroom = false);
  // Against the budgets that swapping does not change.
  std::optional<Shortage> CheckCaps(int heap, uint64_t bytes) const {
    return heaps_[heap].used.Check(bytes);
  }
  std::optional<Shortage> TryChargeChannel(uint64_t bytes) { return channel_.TryGrow(bytes); }
  void Refund(int heap, uint64_t bytes);
  void RefundAll();
  bool ChargesTo(int heap, std::string_view account) const {
    return heaps_[heap].resident.ChargesTo(account) || heaps_[heap].used.ChargesTo(account);
  }
  // All that buffers and the driver may take of the host's memory.
  uint64_t MaxHostBytes() const;

  // Charges for what the driver has taken already. A shortage that trimming pools would cure is
  // charged as well as returned. One that swapping will cure is only charged.
  std::optional<Shortage> ChargeDriver(uint64_t bytes);
  void RefundDriver(uint64_t bytes);
  // Whether the first heap has that much without trimming or swapping.
  bool FitsOnDeviceNow(uint64_t bytes) const { return !heaps_[0].resident.Check(bytes); }
  // The part of those charges that is a library's workspace. An error means that the worker has
  // broken the protocol.
  void AddWorkspace(uint64_t bytes) { workspace_bytes_ += bytes; }
  absl::Status RefundWorkspace(uint64_t bytes);
  // Sets the part of those that is no program's, and returns what it was.
  uint64_t ExchangeUnattributed(uint64_t bytes) {
    return std::exchange(unattributed_bytes_, bytes);
  }
  // Whether the worker owes a measurement of that; and whether one may be asked for.
  bool measuring() const { return measuring_; }
  bool can_measure() const {
    return metered_ && !measuring_ && residency_.move() == Residency::Move::kNone;
  }
  void BeginMeasurement() { measuring_ = true; }
  // A driver that gives no figure is not asked again.
  void EndMeasurement(bool has_figure);

  // The worker's pool.
  // `refunds` has what the report's frees give back of each heap. An error means that the worker
  // has broken the protocol.
  absl::Status OnReport(const wire::Memory& report, std::span<const uint64_t> refunds);
  bool HasIdleMemory() const;
  v1::PoolUsage PoolUsage() const;

  // Swapping, which is of the first heap. `member` is the session's, and is null without it.
  void Share(SharedHeap::Member& member) { member_ = &member; }
  const SharedHeap::Member* member() const { return member_; }
  Residency& residency() { return residency_; }
  const Residency& residency() const { return residency_; }
  // Whether swapping other sessions out might cure it.
  bool MaySwapFor(const Shortage& shortage) const;
  // What is on the device, without idle memory; and the part of that which can be swapped out.
  uint64_t resident_bytes() const { return heaps_[0].resident.bytes() - incoming_bytes_; }
  uint64_t movable_bytes() const;
  // The idle memory that swapping all of that out would free besides.
  uint64_t slack_bytes() const { return movable_bytes() > 0 ? heaps_[0].idle.bytes() : 0; }
  // What must be charged to bring everything back. It is 0 only if nothing is swapped out.
  uint64_t swapped_bytes() const { return swapped_bytes_; }
  // What is set aside for that. BeginSwapIn tops it up to `bytes` from `reserved`.
  uint64_t incoming_bytes() const { return incoming_bytes_; }
  void BeginSwapIn(Reservation& reserved, uint64_t bytes);
  void ReleaseIncoming();
  // Whether ChargeDriver has passed the heap's limit since the last call.
  bool TakeOverdraft() { return std::exchange(overdrawn_, false); }

  // The client's ids for buffers, whether the worker has them or not.
  uint64_t id_count() const { return id_count_; }
  void AddId() { ++id_count_; }
  void RemoveId() { --id_count_; }

  // The buffers that the worker may still speak of. Each counts from Add until StopCounting.
  void Add(const std::shared_ptr<Buffer>& buffer);
  void StopCounting(const Buffer& buffer);
  void Remove(BufferId id) { buffers_.erase(id); }
  Buffer* Find(BufferId id) const;
  uint64_t buffer_count() const { return buffer_count_; }
  uint64_t buffer_bytes() const { return buffer_bytes_; }
  // For a worker that is lost.
  void ForgetBuffers();

  // The frees that the worker has not confirmed, which it does in order.
  size_t unconfirmed_frees() const { return freeing_.size(); }
  void NoteFreeSent(std::shared_ptr<Buffer> buffer) { freeing_.push_back(std::move(buffer)); }
  std::shared_ptr<Buffer> ConfirmOldestFree();

  // Graphs take the host's memory, which no budget counts.
  absl::Status AddGraph(uint64_t bytes);
  void RemoveGraph(uint64_t bytes) { graph_bytes_ -= bytes; }

 private:
  // Works out what the heap itself is charged.
  void Balance(int heap);

  const v1::Device& info_;
  std::vector<HeapCharges> heaps_;
  Reservation channel_;
  uint64_t unattributed_bytes_ = 0;
  uint64_t workspace_bytes_ = 0;
  bool measuring_ = false;
  bool metered_ = true;

  SharedHeap::Member* member_ = nullptr;
  Residency residency_;
  uint64_t swapped_bytes_ = 0;
  uint64_t incoming_bytes_ = 0;
  // The charges of its own device-local buffers.
  uint64_t local_bytes_ = 0;
  bool overdrawn_ = false;

  absl::flat_hash_map<BufferId, std::shared_ptr<Buffer>> buffers_;
  std::deque<std::shared_ptr<Buffer>> freeing_;
  uint64_t id_count_ = 0;
  uint64_t buffer_count_ = 0;
  uint64_t buffer_bytes_ = 0;
  uint64_t imported_bytes_ = 0;
  uint64_t graph_bytes_ = 0;
};

}  // namespace acceld::core

// What one worker is charged, and the buffers that it has. The charges last until the worker has
// been reaped, although the buffers cease to count when it is lost. The session's lock guards it.
#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <memory>
#include <optional>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/status.h"
#include "acceld/v1/device.pb.h"
#include "acceld/v1/session.pb.h"
#include "server/core/accounting/ledger.h"
#include "server/core/model/buffer.h"
#include "server/protocol/wire.h"

namespace acceld::core {

// What one worker is charged on one heap.
struct HeapCharges {
  // To every budget: buffers and, on the first heap, the worker's overhead.
  Reservation used;
  // To the same budgets, on the first heap: programs, and whatever else the driver has taken.
  Reservation driver;
  // To the heap alone, so that what fits the other budgets does not depend on the pool's history.
  Reservation padding;
  Reservation idle;
};

class DeviceMemory {
 public:
  // Where its charges go. All begin empty.
  struct Charges {
    // One for each of the device's heaps.
    std::vector<HeapCharges> heaps;
    // For the memory that the worker shares with the daemon.
    Reservation channel;
  };

  // `info` outlives it.
  DeviceMemory(const v1::Device& info, Charges charges)
      : info_(info), heaps_(std::move(charges.heaps)), channel_(std::move(charges.channel)) {}

  // Charges.
  std::optional<Shortage> TryCharge(int heap, uint64_t bytes) {
    return heaps_[heap].used.TryGrow(bytes);
  }
  std::optional<Shortage> TryChargeChannel(uint64_t bytes) { return channel_.TryGrow(bytes); }
  void Refund(int heap, uint64_t bytes);
  void RefundAll();
  bool ChargesTo(int heap, std::string_view account) const {
    return heaps_[heap].used.ChargesTo(account);
  }
  // All that buffers and the driver may take of the host's memory.
  uint64_t MaxHostBytes() const;

  // Charges for what the driver has taken already. A shortage that trimming pools would cure is
  // charged as well as returned.
  std::optional<Shortage> ChargeDriver(uint64_t bytes);
  void RefundDriver(uint64_t bytes);
  // Sets the part of those that is no program's, and returns what it was.
  uint64_t ExchangeUnattributed(uint64_t bytes) {
    return std::exchange(unattributed_bytes_, bytes);
  }
  // Whether the worker owes a measurement of that; and whether one may be asked for.
  bool measuring() const { return measuring_; }
  bool can_measure() const { return metered_ && !measuring_; }
  void BeginMeasurement() { measuring_ = true; }
  // A driver that gives no figure is not asked again.
  void EndMeasurement(bool has_figure);

  // The worker's pool.
  void SetPoolOverheads(const wire::PoolOverheads& overheads);
  bool HasIdleMemory() const;
  v1::PoolUsage PoolUsage() const;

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
  const v1::Device& info_;
  std::vector<HeapCharges> heaps_;
  Reservation channel_;
  uint64_t unattributed_bytes_ = 0;
  bool measuring_ = false;
  bool metered_ = true;

  absl::flat_hash_map<BufferId, std::shared_ptr<Buffer>> buffers_;
  std::deque<std::shared_ptr<Buffer>> freeing_;
  uint64_t id_count_ = 0;
  uint64_t buffer_count_ = 0;
  uint64_t buffer_bytes_ = 0;
  uint64_t imported_bytes_ = 0;
  uint64_t graph_bytes_ = 0;
};

}  // namespace acceld::core

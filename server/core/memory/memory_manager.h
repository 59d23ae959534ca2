// The life of a session's buffers: admission, waiting for capacity, release after their last use,
// and the refund when the worker confirms. The session's lock guards it.
#pragma once

#include <cstdint>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string_view>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "acceld/v1/command.pb.h"
#include "server/core/accounting/ledger.h"
#include "server/core/memory/driver_memory.h"
#include "server/core/memory/pending_frees.h"
#include "server/core/memory/session_swapping.h"
#include "server/core/model/buffer.h"
#include "server/core/model/device.h"
#include "server/core/model/graph.h"
#include "server/core/model/program.h"
#include "server/core/scheduling/event_log.h"
#include "server/core/scheduling/scheduler.h"
#include "server/core/swapping/shared_heap.h"
#include "server/core/util/observer.h"
#include "server/core/util/session_timers.h"
#include "server/protocol/wire.h"

namespace acceld::core {

// Other sessions' workers may be stuck, so nothing waits longer than this for their pools.
inline constexpr absl::Duration kTrimTimeout = absl::Seconds(1);

class MemoryManager {
 public:
  // `trim_pools` has every session's workers give back their idle memory, and returns at once.
  MemoryManager(Ledger& ledger, SharedHeaps& heaps, SessionTimers& timers, Observer& observer,
                Scheduler& scheduler, EventLog& events, std::function<void()> trim_pools)
      : ledger_(ledger),
        timers_(timers),
        observer_(observer),
        scheduler_(scheduler),
        events_(events),
        trim_pools_(std::move(trim_pools)),
        swapping_(heaps, ledger, timers) {}

  SessionSwapping& swapping() { return swapping_; }

  // Allocations and frees that are not done yet.
  uint64_t queued_commands() const { return deferred_count_ + pending_frees_.size(); }

  // The buffer may be deferred, and may yet fail. `address` is as in wire::Allocate. With
  // `native_bytes` it is exported or imported, and is charged at least those.
  absl::StatusOr<std::shared_ptr<Buffer>> Allocate(BufferId id,
                                                   const std::shared_ptr<Device>& device,
                                                   const v1::AllocateBufferRequest& request,
                                                   bool for_local_client, uint64_t address = 0,
                                                   std::optional<uint64_t> native_bytes = {});
  // A buffer that is a variable which the worker has found in `program`.
  static std::shared_ptr<Buffer> BindSymbol(BufferId id, const std::shared_ptr<Program>& program,
                                            std::string_view name, uint64_t size);
  // A buffer that is the memory which the worker has imported under `id`. It may yet fail. It takes
  // over `charged` bytes of the first heap's charge.
  static std::shared_ptr<Buffer> BindShared(BufferId id, const std::shared_ptr<Device>& device,
                                            uint64_t size, uint64_t charged = 0);
  // Its id has been removed.
  void Free(const std::shared_ptr<Buffer>& buffer);
  // A pin is a reference that only the client can drop: a mapping or a graph.
  static void Pin(Buffer& buffer);
  void Unpin(const std::shared_ptr<Buffer>& buffer);
  // Drops one reference. After the last, and the work that uses it, it leaves the worker.
  void Release(const std::shared_ptr<Buffer>& buffer);
  void Release(const std::shared_ptr<Program>& program);
  void Release(const std::shared_ptr<Graph>& graph);

  // Has the scheduler start what it can, admits or fails the deferred allocations whose time has
  // come, and swaps, until nothing more can move.
  void Settle(const DeviceList& devices);

  // From the device's worker. An error means that the worker has broken the protocol.
  absl::Status OnAllocated(Device& device, const wire::Allocated& report);
  absl::Status OnAllocationFailed(Device& device, BufferId id, const absl::Status& error);
  absl::Status OnReport(Device& device, const wire::Memory& report);
  absl::Status OnWorkspaceWanted(Device& device, uint64_t bytes) {
    return GrantWorkspace(ledger_, device, bytes);
  }
  // Its buffers cease to count at once, but stay charged until the worker has been reaped.
  void OnDeviceLost(Device& device);

 private:
  struct Deferred {
    std::shared_ptr<Buffer> buffer;
    // Only frees up to this one may be waited for. Later ones may depend on this very buffer.
    uint64_t last_free_sequence = 0;
    uint64_t address = 0;
    uint64_t least_cost = 0;
    absl::Time trim_deadline = absl::InfiniteFuture();
    bool announced = false;
    // While it waits for swapping; and whether it has given that up, and waits for pools instead.
    std::shared_ptr<CapacityRequest> request = {};
    bool swap_refused = false;
  };

  // Returns whether it must wait longer. An error is the allocation's.
  absl::StatusOr<bool> TryAdmit(Deferred& allocation);
  // Nothing means that it has been charged, unless it now has a `request` to wait for.
  std::optional<Shortage> ChargeOrSwap(Deferred& allocation, uint64_t cost);
  // Whether the session's earlier frees will cure it, with what the pools give back.
  bool AwaitsFrees(const Deferred& allocation, const Shortage& shortage) const;
  void RetryDeferred();
  // What earlier frees will give back to `account`, counted until it reaches `enough`.
  uint64_t ComingRefunds(const Account* account, uint64_t last_sequence, uint64_t enough) const;
  void TrimAndRetry();
  void FailAllocation(Buffer& buffer, const absl::Status& error);
  void BeginFree(const std::shared_ptr<Buffer>& buffer);
  // Leaves the refund to the caller. A buffer that no worker knew has none.
  void FinishFree(Buffer& buffer);
  // Returns whether that was the last reference and no work uses it. If work does, it tries again
  // later.
  template <typename T>
  bool DropReference(const std::shared_ptr<T>& resource);

  const Ledger& ledger_;
  SessionTimers& timers_;
  Observer& observer_;
  Scheduler& scheduler_;
  EventLog& events_;
  const std::function<void()> trim_pools_;
  SessionSwapping swapping_;
  // Whether RetryDeferred is due to run again shortly.
  bool retry_scheduled_ = false;
  // In order of arrival on each device, so that a later allocation cannot take an earlier one's
  // memory.
  std::map<DeviceId, std::deque<Deferred>> deferred_;
  uint64_t deferred_count_ = 0;
  PendingFrees pending_frees_;
  uint64_t last_free_sequence_ = 0;
};

}  // namespace acceld::core

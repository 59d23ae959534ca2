// The one place where work is admitted to a physical GPU, whichever session and backend it comes
// from. Its policy is to admit everything, except while a session has an exclusive lease.
// Thread-safe. Its lock may be taken inside a session's, and it takes no other under it.
#pragma once

#include <atomic>
#include <cstdint>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <set>
#include <string>

#include "absl/base/thread_annotations.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/time.h"
#include "acceld/v1/device.pb.h"
#include "base/thread_group.h"
#include "server/core/util/call.h"
#include "server/core/util/timers.h"

namespace acceld::core {

class GpuArbiter {
 public:
  // No session has this id.
  static constexpr uint64_t kNoSession = 0;

  // One worker's use of the GPU. It begins busy, since starting a worker takes time slices too.
  // Its owner keeps calls to it from overlapping.
  class Client {
   public:
    // `retry` is called with no lock held, when work that was refused may now be admitted. It
    // offers that work again before it returns, and may be called after this object is gone.
    Client(GpuArbiter& arbiter, uint64_t session, std::function<void()> retry);
    Client(const Client&) = delete;
    Client& operator=(const Client&) = delete;
    ~Client();

    // Whether the worker may be given an operation now. If so, it is busy from here on.
    bool TryAdmit() {
      const bool was_busy = busy_.load(std::memory_order_relaxed);
      // Before the look at the lease, so that a lease which begins now sees it.
      if (!was_busy) busy_ = true;
      const uint64_t owner = arbiter_.lease_owner_.load();
      if (owner == kNoSession || owner == session_) return true;
      SetBusy(was_busy);
      return false;
    }
    void SetBusy(bool busy);

   private:
    friend class GpuArbiter;

    GpuArbiter& arbiter_;
    const uint64_t session_;
    const std::function<void()> retry_;
    std::atomic<bool> busy_ = true;
  };

  // A place in the line for the GPU. Destroy it with no session's lock held.
  class Turn {
   public:
    explicit Turn(GpuArbiter& arbiter) : arbiter_(arbiter), waiter_id_(++arbiter.last_waiter_id_) {}
    Turn(const Turn&) = delete;
    Turn& operator=(const Turn&) = delete;
    ~Turn() { arbiter_.EndTurn(waiter_id_); }

    uint64_t waiter_id() const { return waiter_id_; }

   private:
    GpuArbiter& arbiter_;
    const uint64_t waiter_id_;
  };

  // Ends when it is destroyed, or at the arbiter's time limit.
  class ExclusiveLease {
   public:
    explicit ExclusiveLease(GpuArbiter& arbiter) : arbiter_(arbiter), turn_(arbiter) {}
    ~ExclusiveLease() { arbiter_.timers_.Cancel(expiry_); }

    // Whether no other session's work has been on the GPU since AcquireLease returned.
    bool intact() const;

   private:
    friend class GpuArbiter;

    GpuArbiter& arbiter_;
    const Turn turn_;
    Timers::Handle expiry_;
    bool drained_ = false;
  };

  GpuArbiter(absl::Duration max_lease_time, Timers& timers, ThreadGroup& threads)
      : max_lease_time_(max_lease_time), timers_(timers), threads_(threads) {}

  // These two block, so call them with no session's lock held.
  // Waits for its turn, and then until no other session's worker is busy.
  absl::StatusOr<std::unique_ptr<ExclusiveLease>> AcquireLease(uint64_t session, const Call& call);
  // Waits for the leases that were asked for earlier, and keeps later ones waiting, but refuses no
  // work. Null if there are none.
  absl::StatusOr<std::unique_ptr<Turn>> AwaitTurnToStartWorker(const Call& call);

 private:
  absl::Status AwaitTurn(const Turn& turn, uint64_t session, const Call& call);
  // Does nothing the second time.
  void EndTurn(uint64_t waiter_id);
  bool HasLease(uint64_t waiter_id) const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  const absl::Duration max_lease_time_;
  Timers& timers_;
  ThreadGroup& threads_;
  std::atomic<uint64_t> last_waiter_id_ = 0;
  // Read without the lock, but changed under it.
  std::atomic<uint64_t> lease_owner_ = kNoSession;

  absl::Mutex mutex_;
  absl::CondVar changed_;
  std::set<const Client*> clients_ ABSL_GUARDED_BY(mutex_);
  // In order of arrival. Only the first may have the lease.
  std::deque<uint64_t> waiters_ ABSL_GUARDED_BY(mutex_);
};

// One arbiter for each GPU. Devices of any backend that have one UUID are one GPU.
class GpuArbiters {
 public:
  GpuArbiters(absl::Duration max_lease_time, Timers& timers, ThreadGroup& threads)
      : max_lease_time_(max_lease_time), timers_(timers), threads_(threads) {}

  // It lasts as long as this object.
  GpuArbiter& Of(const v1::Device& device) {
    const absl::MutexLock lock(mutex_);
    return by_uuid_.try_emplace(device.uuid(), max_lease_time_, timers_, threads_).first->second;
  }

 private:
  const absl::Duration max_lease_time_;
  Timers& timers_;
  ThreadGroup& threads_;
  absl::Mutex mutex_;
  std::map<std::string, GpuArbiter> by_uuid_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace acceld::core

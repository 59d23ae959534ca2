// Shares one device's physical memory among sessions that together have more. A session that needs
// memory makes a claim. One claim is served at a time: other sessions are told to swap out, and
// what they free is set aside for it as it comes, so that the two directions overlap. Thread-safe.
// Its lock is taken inside a session's, and outside the ledger's and the timers'.
#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/time.h"
#include "acceld/v1/device.pb.h"
#include "server/core/accounting/budgets.h"
#include "server/core/accounting/ledger.h"
#include "server/core/swapping/eviction.h"
#include "server/core/swapping/holdings.h"
#include "server/core/util/timers.h"

namespace acceld::core {

// How long a session waits for memory that nothing can free, before its work fails.
inline constexpr absl::Duration kMaxSwapInWait = absl::Seconds(30);

class SharedHeap {
 public:
  // All outlive it.
  struct Services {
    const Budgets& budgets;
    Ledger& ledger;
    Timers& timers;
    // Has the pools and warm workers of that budget give way. It returns at once.
    std::function<void(const std::string&)> relieve;
  };

  // What a session is to do.
  struct Orders {
    // It starts no work. When this ends, so does an order that it has not begun.
    bool paused = false;
    // Its claim is being served, so it keeps what has been set aside.
    bool served = false;
    // A new order, as in wire::SwapOut.
    uint64_t swap_out = 0;
    uint64_t swap_out_limit = 0;
    // Its claim has ended: with what was set aside, or else with this.
    bool decided = false;
    std::optional<Shortage> refusal;
  };

  // One session. Its owner keeps calls to it from overlapping.
  class Member {
   public:
    // `wake` has Sync called soon. It is called under the heap's lock.
    Member(SharedHeap& heap, std::function<void()> wake);
    Member(const Member&) = delete;
    Member& operator=(const Member&) = delete;
    ~Member();

    SharedHeap& heap() const { return heap_; }
    // `used` says that it has started work since the last call.
    void NoteActivity(bool running, bool used);
    bool has_news() const { return has_news_.load(std::memory_order_relaxed); }
    // Adds to `reserved` what has been set aside for it since the last call.
    Orders Sync(const Holdings& holdings, Reservation& reserved);
    // Why no swapping would make room for that, or would leave another session unable to come back.
    std::optional<Shortage> Check(const Growth& growth) const;

   private:
    friend class SharedHeap;
    struct Claim {
      absl::Time since;
      // When pools were last asked to give way.
      absl::Time relieved_at;
      absl::Time retry_at = absl::InfinitePast();
      // While nothing that could be done would help.
      absl::Time stuck_since = absl::InfiniteFuture();
      // What the driver needs beyond the ledger's figures, as far as its refusals show.
      uint64_t extra = 0;
    };

    SharedHeap& heap_;
    const std::function<void()> wake_;
    std::atomic<bool> has_news_ = false;
    std::atomic<bool> running_ = false;
    std::atomic<int64_t> last_used_nanos_ = INT64_MIN;

    // The heap's lock guards the rest.
    Holdings holdings_;
    Orders orders_;
    Reservation reserved_;
    std::unique_ptr<Claim> claim_;
    absl::Time turn_start_ = absl::InfinitePast();
    absl::Duration swap_time_;
    // A pause is lifted for a moment after a time that doubles, in case work waits for later work.
    absl::Time paused_at_;
    absl::Time resumed_until_ = absl::InfinitePast();
    int pauses_lifted_ = 0;
  };

  SharedHeap(const Services& services, const v1::Device& device);

  const std::shared_ptr<Account>& account() const { return account_; }
  // These three take no lock.
  // Whether more than one session has a worker here.
  bool is_shared() const { return workers_.load(std::memory_order_relaxed) > 1; }
  bool is_overcommitted() const { return overcommitted_.load(std::memory_order_relaxed); }
  bool has_claims() const { return has_claims_.load(std::memory_order_relaxed); }
  // What drivers may take beyond the ledger's figures. It is kept free if idle sessions can go.
  uint64_t headroom() const { return headroom_; }

  // What a new session could have, with a worker that takes `overhead` included.
  uint64_t CapacityForNewSession(uint64_t overhead) const;

 private:
  struct Service {
    Member* member;
    bool first_in_line;
    absl::Time start;
    absl::Time last_progress;
    bool swapped = false;
  };
  struct Plan {
    // Whether more memory must be freed; and whether nothing that could be swapped out would do.
    bool is_short = false;
    bool is_stuck = false;
    // Whether it counts on memory that is being freed.
    bool expects_memory = false;
    std::vector<std::pair<Member*, uint64_t>> evictions;
  };

  void Update(Member& member, const Holdings& holdings) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Decide() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  // Returns whether it has begun a service.
  bool ChooseClaim(absl::Time now) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  // Returns whether the claim is out of the running for now. It may be refused.
  bool SetAsideIfStuck(Member& member, const Plan& plan, absl::Time now)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  Plan MakePlan(const Member& member, bool first_in_line, absl::Time now) const
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void PauseOnly(const Plan& plan, absl::Time now) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Serve(absl::Time now) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void BeginTurn(absl::Time now) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Reserve(Member& member) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Order(const Plan& plan) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void EndService() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  static void EndClaim(Member& member, std::optional<Shortage> refusal);
  static void SetPaused(Member& member, bool paused);
  static void Wake(Member& member);
  static uint64_t Need(const Member& member);
  static Resident Describe(const Member& member);
  uint64_t Outgoing() const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  // What the host could take now.
  uint64_t HostCapacity(bool ask_system) const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  // By how much `member`, which is null for a new session, could grow. `required` is left at 0.
  Shortage Capacity(const Member* member, bool movable, bool ask_system) const
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  std::optional<Shortage> Check(const Member& member, const Growth& growth, bool ask_system) const
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  const Services& services_;
  const std::shared_ptr<Account> account_;
  const std::shared_ptr<Account> host_;
  const uint64_t headroom_;
  std::atomic<int> workers_ = 0;
  std::atomic<bool> overcommitted_ = false;
  std::atomic<bool> has_claims_ = false;

  mutable absl::Mutex mutex_;
  // Oldest first.
  std::vector<Member*> members_ ABSL_GUARDED_BY(mutex_);
  uint64_t swapped_bytes_ ABSL_GUARDED_BY(mutex_) = 0;
  std::unique_ptr<Service> service_ ABSL_GUARDED_BY(mutex_);
  bool tick_scheduled_ ABSL_GUARDED_BY(mutex_) = false;
};

// One for each heap that is not the host's.
class SharedHeaps {
 public:
  SharedHeaps(bool enabled, SharedHeap::Services services)
      : enabled_(enabled), services_(std::move(services)) {}

  // Of the device's own memory. Null if that is not swapped. It lasts as long as this object.
  SharedHeap* Of(const v1::Device& device);

 private:
  const bool enabled_;
  const SharedHeap::Services services_;
  absl::Mutex mutex_;
  std::map<std::string, SharedHeap> by_id_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace acceld::core

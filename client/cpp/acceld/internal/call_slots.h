// Shares the daemon's limits on calls in progress among the calls of one session.
//
// Calls that wait for a gate or an endless kernel could keep out the very call that would end their
// wait. So some of the session's slots are reserved. The tenant's limit is not known, and may be
// lower, so a call that finds no slot also evicts the stalled ones, which then start again.
#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <optional>
#include <utility>

#include "absl/base/thread_annotations.h"
#include "absl/container/flat_hash_set.h"
#include "absl/functional/function_ref.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/time.h"
#include "acceld/internal/backoff.h"

namespace acceld::internal {

enum class CallKind : uint8_t {
  // It may wait for earlier work, and loses nothing by being evicted.
  kWaiting,
  // It may be long at work, as a compile is, and is never evicted.
  kWorking,
  // It may take a reserved slot, and is never evicted.
  kUrgent,
  // As kUrgent, and it evicts others even while the session has no open gate.
  kClosing,
};

// Thread-safe. The session owns it.
class CallSlots {
 public:
  class Claim;

  explicit CallSlots(std::function<bool()> has_open_gate)
      : has_open_gate_(std::move(has_open_gate)) {}

 private:
  const std::function<bool()> has_open_gate_;
  // The calls that wait for a slot, and have never been evicted.
  std::atomic<int> waiting_ = 0;
  absl::Mutex mutex_;
  // Of the daemon's 64.
  int unreserved_ ABSL_GUARDED_BY(mutex_) = 56;
  absl::flat_hash_set<Claim*> evictable_ ABSL_GUARDED_BY(mutex_);
};

// One call's use of the slots, over all its tries. Belongs to the call's thread.
class CallSlots::Claim {
 public:
  // `slots` is null for a call outside a session, which only pauses.
  Claim(CallSlots* slots, CallKind kind) : slots_(slots), kind_(kind) {}
  Claim(const Claim&) = delete;
  Claim& operator=(const Claim&) = delete;

  // Takes a slot for one try, unless the deadline comes first. Until End, any thread may `cancel`.
  bool Begin(absl::Time deadline, std::function<void()> cancel);
  // Gives the slot back. Returns whether the try was evicted.
  bool End();
  // The try is not stalled.
  void NoteActivity();

  // Each sleeps until it is worth another try, or until the deadline.
  void PauseAfterRefusal(absl::Time deadline);
  void PauseAfterEviction(absl::Time deadline);

 private:
  bool IsLimited() const { return slots_ != nullptr && kind_ <= CallKind::kWorking; }
  bool TakeSlot(absl::Duration timeout);
  // Evicts the stalled calls if this one has waited long enough, and then calls `wait`.
  void AwaitSlot(absl::FunctionRef<void()> wait);

  CallSlots* const slots_;
  const CallKind kind_;
  Backoff backoff_;
  std::optional<absl::Time> waiting_since_;
  bool was_ever_evicted_ = false;
  std::atomic<int64_t> active_at_nanos_ = 0;
  // Other threads use these under the slots' mutex, while this is evictable.
  std::function<void()> cancel_;
  bool is_evicted_ = false;
};

}  // namespace acceld::internal

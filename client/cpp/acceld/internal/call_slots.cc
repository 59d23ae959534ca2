#include "acceld/internal/call_slots.h"

#include <algorithm>
#include <functional>
#include <utility>

#include "absl/functional/function_ref.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/clock.h"
#include "absl/time/time.h"
#include "base/clock.h"

namespace acceld::internal {
namespace {

// A call that has made no progress for this long may be waiting for a gate.
constexpr absl::Duration kStallTime = absl::Milliseconds(200);
// How often an evicted call pauses again to let others go first.
constexpr int kMaxEvictedPauses = 5;

}  // namespace

bool CallSlots::Claim::Begin(absl::Time deadline, std::function<void()> cancel) {
  if (!IsLimited()) return true;
  for (bool taken = TakeSlot(absl::ZeroDuration()); !taken;) {
    const absl::Duration left = deadline - MonotonicNow();
    if (left <= absl::ZeroDuration()) return false;
    AwaitSlot([&] { taken = TakeSlot(std::min(left, kStallTime)); });
  }
  if (kind_ != CallKind::kWaiting) return true;
  NoteActivity();
  cancel_ = std::move(cancel);
  const absl::MutexLock lock(slots_->mutex_);
  slots_->evictable_.insert(this);
  return true;
}

bool CallSlots::Claim::End() {
  if (!IsLimited()) return false;
  const absl::MutexLock lock(slots_->mutex_);
  ++slots_->unreserved_;
  slots_->evictable_.erase(this);
  return std::exchange(is_evicted_, false);
}

void CallSlots::Claim::NoteActivity() { active_at_nanos_ = absl::ToUnixNanos(MonotonicNow()); }

void CallSlots::Claim::PauseAfterRefusal(absl::Time deadline) {
  const absl::Duration pause = was_ever_evicted_ ? kStallTime : backoff_.Next();
  AwaitSlot([&] { absl::SleepFor(std::min(pause, deadline - MonotonicNow())); });
}

void CallSlots::Claim::PauseAfterEviction(absl::Time deadline) {
  was_ever_evicted_ = true;
  waiting_since_.reset();
  for (int i = 0; i < kMaxEvictedPauses && (i == 0 || slots_->waiting_ > 0); ++i)
    absl::SleepFor(std::min(kStallTime, deadline - MonotonicNow()));
}

bool CallSlots::Claim::TakeSlot(absl::Duration timeout) {
  const auto is_free = [this] {
    slots_->mutex_.AssertReaderHeld();
    return slots_->unreserved_ > 0;
  };
  const absl::MutexLock lock(slots_->mutex_);
  if (!slots_->mutex_.AwaitWithTimeout(absl::Condition(&is_free), timeout)) return false;
  --slots_->unreserved_;
  return true;
}

void CallSlots::Claim::AwaitSlot(absl::FunctionRef<void()> wait) {
  if (slots_ == nullptr) return wait();
  const absl::Time now = MonotonicNow();
  const absl::Time since = waiting_since_.value_or(now);
  waiting_since_ = since;
  if (now - since >= kStallTime && (kind_ == CallKind::kClosing || slots_->has_open_gate_())) {
    const absl::MutexLock lock(slots_->mutex_);
    for (Claim* other : slots_->evictable_) {
      if (now - absl::FromUnixNanos(other->active_at_nanos_) < kStallTime) continue;
      other->is_evicted_ = true;
      other->cancel_();
    }
  }
  const int count = was_ever_evicted_ ? 0 : 1;
  slots_->waiting_ += count;
  wait();
  slots_->waiting_ -= count;
}

}  // namespace acceld::internal

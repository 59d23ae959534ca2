#include "backends/marker_queue.h"

#include <algorithm>

#include "absl/time/clock.h"
#include "base/api/errors.h"
#include "base/clock.h"
#include "base/status_macros.h"

namespace acceld::backend {

absl::StatusOr<uint64_t> PollUntil(Queue& queue, uint64_t value, absl::Duration timeout) {
  // Pauses that grow with the wait add about 1% to it, and cost next to no CPU under a long kernel.
  const absl::Time start = MonotonicNow();
  while (true) {
    ASSIGN_OR_RETURN(const uint64_t completed, queue.Completed());
    const absl::Duration waited = MonotonicNow() - start;
    if (completed >= value || waited >= timeout) return completed;
    absl::SleepFor(std::clamp(waited / 64, absl::Microseconds(10), absl::Milliseconds(1)));
  }
}

MarkerQueue::Marker MarkerQueue::MarkerOf(uint64_t value) const {
  const absl::MutexLock lock(mutex_);
  if (completed_ >= value) return nullptr;
  return std::ranges::lower_bound(pending_, value, {}, &Point::value)->marker;
}

absl::Status MarkerQueue::EnqueueWait(const Queue& other, uint64_t value) {
  const Marker marker = static_cast<const MarkerQueue&>(other).MarkerOf(value);
  if (marker == nullptr) return absl::OkStatus();
  Keep(marker);
  return HoldFor(marker.get());
}

absl::Status MarkerQueue::Signal(uint64_t value) {
  ASSIGN_OR_RETURN(Marker marker, Mark());
  const absl::MutexLock lock(mutex_);
  pending_.push_back({value, std::move(marker), std::exchange(kept_, {})});
  return absl::OkStatus();
}

absl::StatusOr<uint64_t> MarkerQueue::Completed() {
  const absl::MutexLock lock(mutex_);
  for (; !pending_.empty(); pending_.pop_front()) {
    const auto passed = HasPassed(pending_.front().marker.get());
    if (!passed.ok()) return DeviceLost(passed.status().message());
    if (!*passed) break;
    completed_ = pending_.front().value;
  }
  return completed_;
}

}  // namespace acceld::backend

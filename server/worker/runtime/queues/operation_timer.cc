#include "server/worker/runtime/queues/operation_timer.h"

#include <algorithm>
#include <cstddef>

#include "base/status_macros.h"

namespace acceld::worker {

absl::Status OperationTimer::Start(backend::Queue& queue, wire::Point point) {
  const int64_t now = clock_.Nanos();
  RETURN_IF_ERROR(queue.EnqueueTimestamp());
  pending_.push_back({.timed = {point}, .enqueued_nanos = now});
  running_ = true;
  return absl::OkStatus();
}

absl::Status OperationTimer::Stop(backend::Queue& queue, bool succeeded) {
  running_ = false;
  pending_.back().succeeded = succeeded;
  return queue.EnqueueTimestamp();
}

absl::Status OperationTimer::Report(backend::Queue& queue, uint64_t completed,
                                    std::string& replies) {
  size_t count = 0;
  for (; count < pending_.size() && pending_[count].timed.point.value <= completed; ++count) {
    ASSIGN_OR_RETURN(pending_[count].timed.start_nanos, queue.TakeTimestamp());
    ASSIGN_OR_RETURN(pending_[count].timed.end_nanos, queue.TakeTimestamp());
  }
  if (count == 0) return absl::OkStatus();
  // Nothing starts before it is enqueued, or ends after now. The offset moves only as far as those
  // two bounds make it, which also follows any drift between the clocks.
  const int64_t most = clock_.Nanos() - pending_[count - 1].timed.end_nanos;
  offset_ = std::min(offset_.value_or(most), most);
  for (; count > 0; --count, pending_.pop_front()) {
    auto [timed, enqueued_nanos, succeeded] = pending_.front();
    offset_ = std::max(*offset_, enqueued_nanos - timed.start_nanos);
    const int64_t duration = std::max<int64_t>(timed.end_nanos - timed.start_nanos, 0);
    timed.start_nanos = std::max(timed.start_nanos + *offset_, last_end_);
    timed.end_nanos = last_end_ = timed.start_nanos + duration;
    if (succeeded) wire::Append(replies, timed);
  }
  return absl::OkStatus();
}

}  // namespace acceld::worker

// A timeline over the device's one order of requests.
#pragma once

#include <algorithm>
#include <cstdint>
#include <deque>

#include "absl/base/thread_annotations.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/time.h"
#include "backends/attached/connection.h"
#include "backends/attached/recorder.h"
#include "backends/backend.h"
#include "base/api/errors.h"
#include "base/status_macros.h"

namespace acceld::backend::attached {

class AgentQueue final : public Queue {
 public:
  AgentQueue(Connection& connection, Recorder& recorder)
      : connection_(connection), recorder_(recorder) {}

  static Recorder& RecorderOf(Queue& queue) { return static_cast<AgentQueue&>(queue).recorder_; }

  absl::Status Enqueue(const Command& command) override { return recorder_.Enqueue(command); }
  // That work is earlier in the same order.
  absl::Status EnqueueWait(const Queue&, uint64_t) override { return absl::OkStatus(); }

  absl::Status Signal(uint64_t value) override {
    const uint64_t mark = recorder_.Mark();
    const absl::MutexLock lock(mutex_);
    points_.push_back({value, mark});
    return absl::OkStatus();
  }

  absl::Status EnqueueTimestamp() override { return Unsupported("the device has no timestamps"); }
  absl::StatusOr<int64_t> TakeTimestamp() override { return EnqueueTimestamp(); }

  absl::StatusOr<uint64_t> Completed() override { return Wait(0, absl::ZeroDuration()); }

  absl::StatusOr<uint64_t> Wait(uint64_t value, absl::Duration timeout) override {
    ASSIGN_OR_RETURN(const uint64_t reached, connection_.AwaitSignal(MarkOf(value), timeout));
    const absl::MutexLock lock(mutex_);
    for (; !points_.empty() && points_.front().mark <= reached; points_.pop_front())
      completed_ = points_.front().value;
    return completed_;
  }

 private:
  struct Point {
    uint64_t value;
    uint64_t mark;
  };

  uint64_t MarkOf(uint64_t value) {
    const absl::MutexLock lock(mutex_);
    if (value <= completed_) return 0;
    const auto point = std::ranges::lower_bound(points_, value, {}, &Point::value);
    return point != points_.end() ? point->mark : UINT64_MAX;
  }

  Connection& connection_;
  Recorder& recorder_;
  absl::Mutex mutex_;
  std::deque<Point> points_ ABSL_GUARDED_BY(mutex_);
  uint64_t completed_ ABSL_GUARDED_BY(mutex_) = 0;
};

}  // namespace acceld::backend::attached

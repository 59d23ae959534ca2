// Says when a worker's use of the host is next sampled: often while it works, and seldom while it
// is idle. Thread-safe.
#pragma once

#include <sys/timerfd.h>

#include <atomic>
#include <cerrno>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "base/os/file.h"

namespace acceld::worker {

class SampleTimer {
 public:
  // For the constructor. Nothing is sampled without a sandbox, so it is then invalid.
  static absl::StatusOr<Fd> CreateTimer(bool sandboxed) {
    if (!sandboxed) return Fd();
    Fd timer(timerfd_create(CLOCK_MONOTONIC, TFD_NONBLOCK | TFD_CLOEXEC));
    if (!timer.valid()) return absl::ErrnoToStatus(errno, "cannot make a timer");
    return timer;
  }

  // `timer` is a timerfd, or invalid where nothing is sampled.
  explicit SampleTimer(Fd timer) : timer_(std::move(timer)) {}

  // Readable when a sample is due.
  int fd() const { return timer_.get(); }

  void ScheduleNext(bool idle) {
    Arm(idle ? kIdleInterval : kInterval);
    idle_ = idle;
  }

  // The worker is about to have something to do.
  void ResumeSampling() {
    if (idle_.load(std::memory_order_relaxed) && idle_.exchange(false)) Arm(kInterval);
  }

 private:
  static constexpr absl::Duration kInterval = absl::Milliseconds(100);
  // Each wake costs an idle daemon about 0.1 ms.
  static constexpr absl::Duration kIdleInterval = absl::Seconds(1);

  void Arm(absl::Duration delay) const {
    const itimerspec once{.it_value = absl::ToTimespec(delay)};
    if (timer_.valid()) timerfd_settime(timer_.get(), 0, &once, nullptr);
  }

  const Fd timer_;
  std::atomic<bool> idle_ = false;
};

}  // namespace acceld::worker

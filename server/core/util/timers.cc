#include "server/core/util/timers.h"

#include "base/clock.h"

namespace acceld::core {

Timers::Timers(Clock clock) : clock_(clock) {
  if (clock == Clock::kManual) return;
  thread_ = std::thread([this] {
    while (true) {
      RunDue();
      const absl::MutexLock lock(mutex_);
      if (stopping_) return;
      const absl::Time next = tasks_.empty() ? absl::InfiniteFuture() : tasks_.begin()->first.first;
      changed_.WaitWithTimeout(&mutex_, next - MonotonicNow());
    }
  });
}

absl::Time Timers::Now() const {
  if (clock_ == Clock::kReal) return MonotonicNow();
  const absl::MutexLock lock(mutex_);
  return manual_now_;
}

Timers::Handle Timers::After(absl::Duration delay, absl::AnyInvocable<void()> task) {
  const absl::Time due = Now() + delay;
  const absl::MutexLock lock(mutex_);
  const auto entry = tasks_.emplace(Handle(due, ++tasks_added_), std::move(task)).first;
  if (entry == tasks_.begin()) changed_.Signal();
  return entry->first;
}

void Timers::Cancel(const Handle& handle) {
  const absl::MutexLock lock(mutex_);
  tasks_.erase(handle);
}

void Timers::Advance(absl::Duration time) {
  {
    const absl::MutexLock lock(mutex_);
    manual_now_ += time;
  }
  RunDue();
}

void Timers::RunDue() {
  while (true) {
    const absl::Time now = Now();
    absl::AnyInvocable<void()> task;
    {
      const absl::MutexLock lock(mutex_);
      if (stopping_ || tasks_.empty() || tasks_.begin()->first.first > now) return;
      task = std::move(tasks_.extract(tasks_.begin()).mapped());
    }
    task();
  }
}

void Timers::Stop() {
  {
    const absl::MutexLock lock(mutex_);
    stopping_ = true;
    changed_.Signal();
  }
  if (thread_.joinable()) thread_.join();
}

}  // namespace acceld::core

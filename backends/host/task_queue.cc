#include "backends/host/task_queue.h"

#include <algorithm>
#include <iterator>

#include "base/clock.h"
#include "base/status_macros.h"

namespace acceld::backend::host {

class TaskQueue::Timeline {
 public:
  void Reach(uint64_t value) {
    const absl::MutexLock lock(mutex_);
    value_ = value;
    changed_.SignalAll();
  }

  void Lose(absl::Status cause) {
    const absl::MutexLock lock(mutex_);
    lost_ = std::move(cause);
    changed_.SignalAll();
  }

  absl::StatusOr<uint64_t> Wait(uint64_t value, absl::Duration timeout) {
    const absl::MutexLock lock(mutex_);
    if (value_ < value) {
      const absl::Time deadline = MonotonicNow() + timeout;
      while (lost_.ok() && value_ < value &&
             !changed_.WaitWithTimeout(&mutex_, deadline - MonotonicNow())) {
      }
    }
    RETURN_IF_ERROR(lost_);
    return value_;
  }

 private:
  absl::Mutex mutex_;
  absl::CondVar changed_;
  uint64_t value_ ABSL_GUARDED_BY(mutex_) = 0;
  absl::Status lost_ ABSL_GUARDED_BY(mutex_);
};

TaskQueue::TaskQueue() : timeline_(std::make_shared<Timeline>()), thread_([this] { Run(); }) {}

TaskQueue::~TaskQueue() {
  {
    const absl::MutexLock lock(mutex_);
    stopping_ = true;
    work_arrived_.Signal();
  }
  thread_.join();
}

absl::Status TaskQueue::EnqueueWait(const Queue& other, uint64_t value) {
  recorded_.emplace_back([timeline = static_cast<const TaskQueue&>(other).timeline_, value] {
    return timeline->Wait(value, absl::InfiniteDuration()).status();
  });
  return absl::OkStatus();
}

absl::Status TaskQueue::Signal(uint64_t value) {
  recorded_.emplace_back([this, value] {
    timeline_->Reach(value);
    return absl::OkStatus();
  });
  Start();
  return absl::OkStatus();
}

void TaskQueue::Start() {
  const absl::MutexLock lock(mutex_);
  std::ranges::move(recorded_, std::back_inserter(started_));
  recorded_.clear();
  work_arrived_.Signal();
}

absl::Status TaskQueue::Finish() {
  if (!recorded_.empty()) Start();
  {
    const absl::MutexLock lock(mutex_);
    while (!failed_ && (running_ || !started_.empty())) work_ended_.Wait(&mutex_);
  }
  return Completed().status();
}

absl::Status TaskQueue::EnqueueTimestamp() {
  recorded_.emplace_back([this] {
    const int64_t now = MonotonicNanos();
    const absl::MutexLock lock(mutex_);
    timestamps_.push_back(now);
    return absl::OkStatus();
  });
  return absl::OkStatus();
}

absl::StatusOr<int64_t> TaskQueue::TakeTimestamp() {
  const absl::MutexLock lock(mutex_);
  const int64_t oldest = timestamps_.front();
  timestamps_.pop_front();
  return oldest;
}

absl::StatusOr<uint64_t> TaskQueue::Completed() { return timeline_->Wait(0, absl::ZeroDuration()); }

absl::StatusOr<uint64_t> TaskQueue::Wait(uint64_t value, absl::Duration timeout) {
  return timeline_->Wait(value, timeout);
}

void TaskQueue::Run() {
  std::vector<Task> tasks;
  while (true) {
    tasks.clear();
    {
      const absl::MutexLock lock(mutex_);
      running_ = false;
      work_ended_.Signal();
      while (started_.empty() && !stopping_) work_arrived_.Wait(&mutex_);
      if (started_.empty()) return;
      running_ = true;
      tasks.swap(started_);
    }
    for (Task& task : tasks) {
      if (absl::Status status = task(); !status.ok()) {
        timeline_->Lose(std::move(status));
        const absl::MutexLock lock(mutex_);
        failed_ = true;
        work_ended_.Signal();
        return;
      }
    }
  }
}

}  // namespace acceld::backend::host

#include "backends/host/queue.h"

#include <cstring>

#include "absl/time/clock.h"
#include "base/clock.h"
#include "base/status_macros.h"

namespace acceld::backend::host {
namespace {

char* HostAddress(const Buffer* buffer, uint64_t offset) {
  return buffer->properties().host + offset;
}

absl::StatusOr<Task> Prepare(const Copy& copy) {
  return [copy] {
    std::memcpy(HostAddress(copy.target, copy.target_offset),
                HostAddress(copy.source.buffer, copy.source.offset), copy.source.size);
    return absl::OkStatus();
  };
}

absl::StatusOr<Task> Prepare(const StridedCopy& copy) {
  return [copy] {
    copy.shape.ForEachRow([&](uint64_t from, uint64_t to) {
      std::memcpy(HostAddress(copy.target.buffer, copy.target.offset + to),
                  HostAddress(copy.source.buffer, copy.source.offset + from), copy.shape.row_bytes);
    });
    return absl::OkStatus();
  };
}

absl::StatusOr<Task> Prepare(const Fill& fill) {
  return [fill] {
    char* start = HostAddress(fill.range.buffer, fill.range.offset);
    if (fill.pattern == (fill.pattern & 0xFF) * 0x01010101U) {
      std::memset(start, static_cast<int>(fill.pattern & 0xFF), fill.range.size);
    } else {
      std::fill_n(reinterpret_cast<uint32_t*>(start), fill.range.size / 4, fill.pattern);
    }
    return absl::OkStatus();
  };
}

absl::StatusOr<Task> Prepare(const Dispatch& dispatch) {
  return static_cast<const HostProgram*>(dispatch.program)->Prepare(dispatch);
}

}  // namespace

class HostQueue::Timeline {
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

HostQueue::HostQueue(absl::Duration latency)
    : latency_(latency), timeline_(std::make_shared<Timeline>()), thread_([this] { Run(); }) {}

HostQueue::~HostQueue() {
  {
    const absl::MutexLock lock(mutex_);
    stopping_ = true;
    work_arrived_.Signal();
  }
  thread_.join();
}

absl::Status HostQueue::Enqueue(const Command& command) {
  ASSIGN_OR_RETURN(Task task, std::visit([](const auto& kind) { return Prepare(kind); }, command));
  if (latency_ > absl::ZeroDuration()) {
    recorded_.emplace_back([this] {
      absl::SleepFor(latency_);
      return absl::OkStatus();
    });
  }
  recorded_.push_back(std::move(task));
  return absl::OkStatus();
}

absl::Status HostQueue::EnqueueWait(const Queue& other, uint64_t value) {
  recorded_.emplace_back([timeline = static_cast<const HostQueue&>(other).timeline_, value] {
    return timeline->Wait(value, absl::InfiniteDuration()).status();
  });
  return absl::OkStatus();
}

absl::Status HostQueue::Signal(uint64_t value) {
  recorded_.emplace_back([this, value] {
    timeline_->Reach(value);
    return absl::OkStatus();
  });
  const absl::MutexLock lock(mutex_);
  std::ranges::move(recorded_, std::back_inserter(started_));
  recorded_.clear();
  work_arrived_.Signal();
  return absl::OkStatus();
}

absl::Status HostQueue::EnqueueTimestamp() {
  recorded_.emplace_back([this] {
    const int64_t now = MonotonicNanos();
    const absl::MutexLock lock(mutex_);
    timestamps_.push_back(now);
    return absl::OkStatus();
  });
  return absl::OkStatus();
}

absl::StatusOr<int64_t> HostQueue::TakeTimestamp() {
  const absl::MutexLock lock(mutex_);
  const int64_t oldest = timestamps_.front();
  timestamps_.pop_front();
  return oldest;
}

absl::StatusOr<uint64_t> HostQueue::Completed() { return timeline_->Wait(0, absl::ZeroDuration()); }

absl::StatusOr<uint64_t> HostQueue::Wait(uint64_t value, absl::Duration timeout) {
  return timeline_->Wait(value, timeout);
}

void HostQueue::Run() {
  std::vector<Task> tasks;
  while (true) {
    tasks.clear();
    {
      const absl::MutexLock lock(mutex_);
      while (started_.empty() && !stopping_) work_arrived_.Wait(&mutex_);
      if (started_.empty()) return;
      tasks.swap(started_);
    }
    for (Task& task : tasks) {
      if (absl::Status status = task(); !status.ok()) {
        timeline_->Lose(std::move(status));
        return;
      }
    }
  }
}

}  // namespace acceld::backend::host

#include "server/rpc/thread_pool.h"

namespace acceld::rpc {
namespace {

constexpr size_t kMaxIdleThreads = 8;
// For the others, so that a burst does not start a thread for each task.
constexpr absl::Duration kIdleTime = absl::Milliseconds(200);

}  // namespace

void ThreadPool::Run(absl::AnyInvocable<void()> task) {
  {
    const absl::MutexLock lock(mutex_);
    tasks_.push_back(std::move(task));
    if (tasks_.size() > idle_ && threads_ < max_threads_ && group_.Start([this] { Work(); }).ok()) {
      ++threads_;
      ++idle_;
    }
  }
  changed_.Signal();
}

size_t ThreadPool::waiting() const {
  const absl::MutexLock lock(mutex_);
  return tasks_.size();
}

void ThreadPool::Join() {
  {
    const absl::MutexLock lock(mutex_);
    joining_ = true;
    changed_.SignalAll();
  }
  group_.Join();
}

void ThreadPool::Work() {
  const absl::MutexLock lock(mutex_);
  while (!tasks_.empty() || !joining_) {
    if (tasks_.empty()) {
      const bool timed_out = changed_.WaitWithTimeout(
          &mutex_, idle_ > kMaxIdleThreads ? kIdleTime : absl::InfiniteDuration());
      if (timed_out && tasks_.empty()) break;
      continue;
    }
    auto task = std::move(tasks_.front());
    tasks_.pop_front();
    --idle_;
    mutex_.unlock();
    std::exchange(task, nullptr)();
    mutex_.lock();
    ++idle_;
  }
  --idle_;
  --threads_;
}

}  // namespace acceld::rpc

#include "server/rpc/threads/thread_pool.h"

#include <utility>

#include "absl/time/time.h"
#include "base/os/spin.h"

namespace acceld::rpc {
namespace {

constexpr size_t kMaxIdleThreads = 8;
// For the others, so that a burst does not start a thread for each task.
constexpr absl::Duration kIdleTime = absl::Milliseconds(200);

}  // namespace

bool ThreadPool::Submit(absl::AnyInvocable<void()> task, bool may_wait) {
  {
    const absl::MutexLock lock(mutex_);
    if (tasks_.size() >= idle_ && threads_ < max_threads_ &&
        group_.Start([this] { Work(); }).ok()) {
      ++threads_;
      ++idle_;
    }
    if (tasks_.size() >= idle_ && !may_wait) return false;
    tasks_.push_back(std::move(task));
    if (polling_.exchange(false)) return true;
  }
  changed_.Signal();
  return true;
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

void ThreadPool::Poll() {
  SpinWindow spin;
  spin.Renew();
  if (!spin.open()) return;
  polling_ = true;
  mutex_.unlock();
  while (polling_.load(std::memory_order_relaxed) && spin.Continue()) {
  }
  mutex_.lock();
  // If another thread has begun to poll meanwhile, this only makes it stop early.
  polling_ = false;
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
    if (tasks_.empty() && !polling_) Poll();
  }
  --idle_;
  --threads_;
}

}  // namespace acceld::rpc

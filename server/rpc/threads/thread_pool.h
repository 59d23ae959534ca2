// Runs tasks that may block, each at once on a thread of its own, up to a limit. A few threads stay
// for later tasks. Thread-safe.
#pragma once

#include <atomic>
#include <cstddef>
#include <deque>
#include <utility>

#include "absl/base/thread_annotations.h"
#include "absl/functional/any_invocable.h"
#include "absl/synchronization/mutex.h"
#include "base/thread_group.h"

namespace acceld::rpc {

class ThreadPool {
 public:
  explicit ThreadPool(size_t max_threads) : max_threads_(max_threads) {}
  ThreadPool(const ThreadPool&) = delete;
  ThreadPool& operator=(const ThreadPool&) = delete;
  ~ThreadPool() { Join(); }

  // If no thread can be had, the task waits for one to become free.
  void Run(absl::AnyInvocable<void()> task) { Submit(std::move(task), /*may_wait=*/true); }
  // If no thread can be had, this drops the task and returns false.
  bool TryRun(absl::AnyInvocable<void()> task) {
    return Submit(std::move(task), /*may_wait=*/false);
  }
  // The tasks that have not begun.
  size_t waiting() const;
  // Waits for all tasks. None may follow.
  void Join();

 private:
  bool Submit(absl::AnyInvocable<void()> task, bool may_wait);
  void Work();
  // A client's next call often follows at once, and waking a thread takes longer than most calls.
  void Poll() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  const size_t max_threads_;
  mutable absl::Mutex mutex_;
  absl::CondVar changed_;
  std::deque<absl::AnyInvocable<void()>> tasks_ ABSL_GUARDED_BY(mutex_);
  size_t threads_ ABSL_GUARDED_BY(mutex_) = 0;
  // Those that have no task, including any that are still starting.
  size_t idle_ ABSL_GUARDED_BY(mutex_) = 0;
  // Whether one of those is polling, and has not been given a task. It reads this without the lock.
  std::atomic<bool> polling_ = false;
  bool joining_ ABSL_GUARDED_BY(mutex_) = false;
  ThreadGroup group_;
};

}  // namespace acceld::rpc

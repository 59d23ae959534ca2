// Threads that end by themselves, and are joined without their starter's help. Thread-safe.
#pragma once

#include <list>
#include <thread>

#include "absl/base/thread_annotations.h"
#include "absl/functional/any_invocable.h"
#include "absl/status/status.h"
#include "absl/synchronization/mutex.h"

namespace acceld {

class ThreadGroup {
 public:
  ThreadGroup() = default;
  ThreadGroup(const ThreadGroup&) = delete;
  ThreadGroup& operator=(const ThreadGroup&) = delete;
  ~ThreadGroup() { Join(); }

  // Fails, instead of throwing, when the system has no more threads.
  absl::Status Start(absl::AnyInvocable<void()> body);
  // Waits until every thread has ended.
  void Join();

 private:
  absl::Mutex mutex_;
  absl::CondVar thread_ended_;
  std::list<std::thread> running_ ABSL_GUARDED_BY(mutex_);
  // Each thread that ends joins the one that ended before it.
  std::thread last_ended_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace acceld

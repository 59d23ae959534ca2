// Spreads a range of indices over threads.
#pragma once

#include <atomic>
#include <cstdint>
#include <list>
#include <thread>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/functional/function_ref.h"
#include "absl/synchronization/mutex.h"

namespace acceld::backend::cpu {

class ThreadPool {
 public:
  using Body = absl::FunctionRef<void(uint64_t begin, uint64_t end)>;

  // `threads` includes the caller of ParallelFor.
  explicit ThreadPool(uint32_t threads);
  ThreadPool(const ThreadPool&) = delete;
  ThreadPool& operator=(const ThreadPool&) = delete;
  ~ThreadPool();

  uint32_t threads() const { return helpers_.size() + 1; }

  // Calls `body` on pieces that together cover [0, count) once. The caller works too, so it makes
  // progress even while another call occupies the pool. Any thread.
  void ParallelFor(uint64_t count, Body body);

 private:
  struct Job;

  void Help();
  // After this no further helper joins it.
  void Withdraw(Job& job);

  absl::Mutex mutex_;
  // Counters that threads sleep on. A CondVar would wake them one after another.
  std::atomic<uint32_t> jobs_added_ = 0;
  std::atomic<uint32_t> jobs_left_ = 0;
  std::list<Job*> jobs_ ABSL_GUARDED_BY(mutex_);
  bool stopping_ ABSL_GUARDED_BY(mutex_) = false;
  std::vector<std::thread> helpers_;
};

}  // namespace acceld::backend::cpu

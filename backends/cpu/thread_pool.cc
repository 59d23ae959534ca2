#include "backends/cpu/thread_pool.h"

#include <algorithm>
#include <atomic>

namespace acceld::backend::cpu {

struct ThreadPool::Job {
  void Work() {
    for (uint64_t begin = next.fetch_add(piece); begin < count; begin = next.fetch_add(piece)) {
      body(begin, std::min(begin + piece, count));
    }
  }

  const Body body;
  const uint64_t count;
  const uint64_t piece;
  std::atomic<uint64_t> next = 0;
  int helpers = 0;  // Guarded by the pool's mutex.
};

ThreadPool::ThreadPool(uint32_t threads) {
  for (uint32_t i = 1; i < threads; ++i) helpers_.emplace_back([this] { Help(); });
}

ThreadPool::~ThreadPool() {
  {
    const absl::MutexLock lock(mutex_);
    stopping_ = true;
    job_added_.SignalAll();
  }
  for (std::thread& helper : helpers_) helper.join();
}

void ThreadPool::ParallelFor(uint64_t count, Body body) {
  if (count == 1 || helpers_.empty()) {
    body(0, count);
    return;
  }
  // Several pieces a thread even out workgroups of unequal cost.
  constexpr uint64_t kPiecesPerThread = 8;
  Job job{body, count, std::max<uint64_t>(1, count / (kPiecesPerThread * (helpers_.size() + 1)))};
  {
    const absl::MutexLock lock(mutex_);
    jobs_.push_back(&job);
    job_added_.SignalAll();
  }
  job.Work();
  const absl::MutexLock lock(mutex_);
  jobs_.remove(&job);
  while (job.helpers > 0) helper_left_.Wait(&mutex_);
}

void ThreadPool::Help() {
  mutex_.lock();
  while (!stopping_) {
    if (jobs_.empty()) {
      job_added_.Wait(&mutex_);
      continue;
    }
    Job* job = jobs_.front();
    ++job->helpers;
    mutex_.unlock();
    job->Work();
    mutex_.lock();
    jobs_.remove(job);
    --job->helpers;
    helper_left_.SignalAll();
  }
  mutex_.unlock();
}

}  // namespace acceld::backend::cpu

#include "backends/cpu/thread_pool.h"

#include <algorithm>

#include "base/os/spin.h"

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
  // The job ends when this is 0, so a helper does not touch it after counting down.
  std::atomic<int> helpers = 0;
};

ThreadPool::ThreadPool(uint32_t threads) {
  for (uint32_t i = 1; i < threads; ++i) helpers_.emplace_back([this] { Help(); });
}

ThreadPool::~ThreadPool() {
  {
    const absl::MutexLock lock(mutex_);
    stopping_ = true;
  }
  ++jobs_added_;
  jobs_added_.notify_all();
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
  }
  ++jobs_added_;
  jobs_added_.notify_all();
  job.Work();
  Withdraw(job);
  SpinWindow polling;
  polling.Renew();
  for (uint32_t seen = jobs_left_; job.helpers > 0; seen = jobs_left_) {
    if (!polling.Continue()) jobs_left_.wait(seen);
  }
}

void ThreadPool::Help() {
  while (true) {
    const uint32_t seen = jobs_added_;
    Job* job = nullptr;
    {
      const absl::MutexLock lock(mutex_);
      if (stopping_) return;
      if (!jobs_.empty()) {
        job = jobs_.front();
        ++job->helpers;
      }
    }
    if (job == nullptr) {
      jobs_added_.wait(seen);
      continue;
    }
    job->Work();
    Withdraw(*job);
    if (--job->helpers == 0) {
      ++jobs_left_;
      jobs_left_.notify_all();
    }
  }
}

void ThreadPool::Withdraw(Job& job) {
  const absl::MutexLock lock(mutex_);
  jobs_.remove(&job);
}

}  // namespace acceld::backend::cpu

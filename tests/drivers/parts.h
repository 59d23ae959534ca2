// What the test drivers are built from. Each aborts at a call that its specification forbids.
// Thread-safe.
#pragma once

#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <thread>
#include <utility>

namespace acceld::test {

inline void Require(bool holds, const char* rule) {
  if (holds) return;
  (void)std::fprintf(stderr, "the test driver demands that %s\n", rule);
  std::abort();
}

// Runs tasks in order, on a thread of its own.
class Stream {
 public:
  using Task = std::function<void()>;

  Stream() : thread_([this] { Run(); }) {}
  Stream(const Stream&) = delete;
  Stream& operator=(const Stream&) = delete;
  ~Stream() {
    Push(nullptr);
    thread_.join();
  }

  void Push(Task task) {
    const std::scoped_lock lock(mutex_);
    tasks_.push_back(std::move(task));
    arrived_.notify_one();
  }

  bool HasBacklog() {
    const std::scoped_lock lock(mutex_);
    return !tasks_.empty();
  }

 private:
  Task Take() {
    std::unique_lock lock(mutex_);
    arrived_.wait(lock, [this] { return !tasks_.empty(); });
    Task task = std::move(tasks_.front());
    tasks_.pop_front();
    return task;
  }

  void Run() {
    while (const Task task = Take()) task();
  }

  std::mutex mutex_;
  std::condition_variable arrived_;
  std::deque<Task> tasks_;
  std::thread thread_;
};

// The memory that a driver has handed out, and whether work still uses it.
class Allocations {
 public:
  using Use = std::shared_ptr<const size_t>;

  void Add(const void* start, size_t size) {
    const std::scoped_lock lock(mutex_);
    sizes_[static_cast<const char*>(start)] = std::make_shared<size_t>(size);
  }

  void Remove(const void* start) {
    const std::scoped_lock lock(mutex_);
    const auto entry = sizes_.find(static_cast<const char*>(start));
    Require(entry != sizes_.end(), "only the start of an allocation is freed, and only once");
    Require(entry->second.use_count() == 1, "memory is not freed while work uses it");
    sizes_.erase(entry);
  }

  // The work keeps the result.
  Use Hold(const void* start, size_t size) {
    const std::scoped_lock lock(mutex_);
    const auto* begin = static_cast<const char*>(start);
    auto entry = sizes_.upper_bound(begin);
    Require(entry != sizes_.begin(), "a command's memory is the driver's");
    --entry;
    Require(begin + size <= entry->first + *entry->second,
            "a command's memory lies within one allocation");
    return entry->second;
  }

 private:
  std::mutex mutex_;
  std::map<const char*, Use> sizes_;
};

// It is never destroyed: threads may outlive the process's own clean-up.
inline Allocations& AllMemory() {
  static auto* const all = new Allocations;
  return *all;
}

inline int64_t NowInNanos() { return std::chrono::steady_clock::now().time_since_epoch().count(); }

}  // namespace acceld::test

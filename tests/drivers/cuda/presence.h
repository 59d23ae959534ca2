// Lets the processes that pose as one host see and alert each other, as they would through the
// kernel's driver. Thread-safe.
//
// A sandboxed worker can neither write nor lock a file. But it can wait on a futex in a file that
// it maps for reading, and Linux counts the waiters and forgets those that die.
#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <thread>

namespace acceld::test::cuda {

class Presence {
 public:
  // Joins `group`, which is below 1024, until it is destroyed. `alerted` runs on another thread.
  explicit Presence(int group, std::function<void()> alerted = [] {});
  Presence(const Presence&) = delete;
  Presence& operator=(const Presence&) = delete;
  ~Presence();

  // The members in all processes.
  static int Count(int group);
  // Alerts them all, which ends their membership.
  static void Alert(int group);

 private:
  const int group_;
  const uint32_t own_bit_;
  std::atomic<bool> leaving_ = false;
  std::atomic<bool> left_ = false;
  std::thread waiter_;
};

}  // namespace acceld::test::cuda

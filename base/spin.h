// When a thread should poll rather than sleep. Waking a sleeper costs 10 µs or more, which is as
// long as a kernel launch takes, so threads on a latency path poll for a moment after activity.
#pragma once

#include <chrono>

namespace acceld {

// One thread's polling. Only a share of the cores may poll at once in a process, and none on a
// host with few, where polling would take the core from the thread being waited for.
class SpinWindow {
 public:
  explicit SpinWindow(std::chrono::microseconds length = std::chrono::microseconds(300))
      : length_(length) {}
  SpinWindow(const SpinWindow&) = delete;
  SpinWindow& operator=(const SpinWindow&) = delete;
  ~SpinWindow() { Close(); }

  // Call after activity.
  void Renew();
  // Whether to poll once more. After false the caller sleeps.
  bool Continue();

 private:
  void Close();

  const std::chrono::microseconds length_;
  std::chrono::steady_clock::time_point end_;
  bool open_ = false;
};

}  // namespace acceld

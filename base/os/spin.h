// When a thread should poll rather than sleep. Waking a sleeper costs 10 µs or more, which is as
// long as a kernel launch takes, so threads on a latency path poll for a moment after activity.
#pragma once

#include <chrono>

namespace acceld {

// One thread's polling. Only a share of the cores may poll at once in a process, and none on a
// host with few, where polling would take the core from the thread being waited for.
// $ACCELD_POLLING, "on" or "off", overrides the host's size.
class SpinWindow {
 public:
  SpinWindow() = default;
  SpinWindow(const SpinWindow&) = delete;
  SpinWindow& operator=(const SpinWindow&) = delete;
  ~SpinWindow() { Close(); }

  // Call after activity.
  void Renew();
  // Whether to poll once more. After false the caller sleeps. The window is longer while
  // `awaiting` the end of a device's work.
  bool Continue(bool awaiting = false);
  // Ends the window early.
  void Close();
  bool open() const { return open_; }

 private:
  std::chrono::steady_clock::time_point renewed_;
  std::chrono::steady_clock::time_point yielded_;
  bool open_ = false;
};

}  // namespace acceld

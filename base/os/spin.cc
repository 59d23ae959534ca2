#include "base/os/spin.h"

#include <sched.h>

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <string_view>

#include "base/os/host.h"

namespace acceld {
namespace {

using std::chrono::microseconds;

// A round trip keeps up to four threads busy: the client, two in the daemon and the worker.
constexpr int kMinCoresToSpin = 6;
// How often polling gives way to any other thread that wants the core. The scheduler can leave it
// there together with the very thread that it waits for.
constexpr microseconds kYieldInterval(5);
constexpr microseconds kEagerWindow(100);
// A Python client over TCP takes several hundred microseconds from a result to its next command.
constexpr microseconds kIdleWindow(1000);
// Waking the chain of threads behind a result takes 150 µs, and in some VMs several times that.
// Past this length it is a few percent of the wait.
constexpr microseconds kAwaitingWindow(10'000);

std::atomic<int> spinning_threads = 0;

void Pause() {
#ifdef __x86_64__
  __builtin_ia32_pause();
#endif
}

int MostSpinningThreads() {
  static const int most = [] {
    const char* configured = std::getenv("ACCELD_POLLING");  // NOLINT(concurrency-mt-unsafe)
    const std::string_view setting = configured != nullptr ? configured : "";
    if (setting == "off" || (setting != "on" && UsableCores() < kMinCoresToSpin)) return 0;
    return std::max(UsableCores(), kMinCoresToSpin) / 3;
  }();
  return most;
}

}  // namespace

void SpinWindow::Renew() {
  if (!open_) {
    if (spinning_threads.load(std::memory_order_relaxed) >= MostSpinningThreads()) return;
    spinning_threads.fetch_add(1, std::memory_order_relaxed);
    open_ = true;
  }
  yielded_ = renewed_ = std::chrono::steady_clock::now();
}

bool SpinWindow::Continue(bool awaiting) {
  if (!open_) return false;
  const auto now = std::chrono::steady_clock::now();
  if (now - renewed_ >= (awaiting ? kAwaitingWindow : kIdleWindow)) {
    Close();
  } else if (now - yielded_ >= kYieldInterval) {
    yielded_ = now;
    sched_yield();
  } else {
    // In a long wait, eager polling would only slow the other thread of the same physical core.
    const bool relaxed = now - renewed_ >= kEagerWindow;
    do {
      Pause();
    } while (relaxed && std::chrono::steady_clock::now() - yielded_ < kYieldInterval);
  }
  return open_;
}

void SpinWindow::Close() {
  if (open_) spinning_threads.fetch_sub(1, std::memory_order_relaxed);
  open_ = false;
}

}  // namespace acceld

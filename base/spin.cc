#include "base/spin.h"

#include <atomic>

#include "base/host.h"

namespace acceld {
namespace {

// A round trip keeps four threads busy: the client, two in the daemon and the worker.
constexpr int kMinCoresToSpin = 6;

std::atomic<int> spinning_threads = 0;

}  // namespace

void SpinWindow::Renew() {
  if (!open_) {
    if (UsableCores() < kMinCoresToSpin) return;
    open_ = true;
    if (spinning_threads.fetch_add(1, std::memory_order_relaxed) >= UsableCores() / 3) {
      Close();
      return;
    }
  }
  end_ = std::chrono::steady_clock::now() + length_;
}

bool SpinWindow::Continue() {
  if (open_ && std::chrono::steady_clock::now() >= end_) Close();
#ifdef __x86_64__
  if (open_) __builtin_ia32_pause();
#endif
  return open_;
}

void SpinWindow::Close() {
  if (open_) spinning_threads.fetch_sub(1, std::memory_order_relaxed);
  open_ = false;
}

}  // namespace acceld

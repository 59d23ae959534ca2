#include "base/os/removal_on_signal.h"

#include <sched.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <csignal>

#include "absl/base/const_init.h"
#include "absl/base/thread_annotations.h"
#include "absl/synchronization/mutex.h"

namespace acceld {
namespace {

constexpr std::array kEndingSignals = {SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGPIPE, SIGXFSZ};

// The handler reads these three without the mutex.
constinit std::array<std::atomic<const char*>, 64> doomed_paths{};
// A forked child has the handler too, but the files are not its own.
constinit std::atomic<pid_t> doomed_paths_owner = 0;
constinit std::atomic<bool> process_is_ending = false;

// NOLINTNEXTLINE(bugprone-throwing-static-initialization): it is made at compile time.
constinit absl::Mutex removal_mutex(absl::kConstInit);
int removal_count ABSL_GUARDED_BY(removal_mutex) = 0;

void RemoveAndEnd(int number) {
  process_is_ending = true;
  for (const std::atomic<const char*>& slot : doomed_paths) {
    const char* path = slot.load();
    if (path != nullptr && doomed_paths_owner == getpid()) unlink(path);
  }
  (void)std::signal(number, SIG_DFL);
  (void)std::raise(number);
  // The first process of a container is immune to that.
  if (getpid() == 1) _exit(128 + number);
}

void SwapHandlers(sighandler_t from, sighandler_t to) {
  for (const int number : kEndingSignals) {
    struct sigaction present{};
    if (sigaction(number, nullptr, &present) == 0 && present.sa_handler == from)
      (void)std::signal(number, to);
  }
}

// Another thread is in the handler: no file may appear now, and no path may be freed.
void StopIfEnding() {
  while (process_is_ending) pause();
}

}  // namespace

RemovalOnSignal::RemovalOnSignal(const std::string& path) {
  const absl::MutexLock lock(removal_mutex);
  while (slot_ < doomed_paths.size() && doomed_paths[slot_] != nullptr) ++slot_;
  if (slot_ < doomed_paths.size()) doomed_paths[slot_] = path.c_str();
  doomed_paths_owner = getpid();
  if (removal_count++ == 0) SwapHandlers(SIG_DFL, RemoveAndEnd);
  StopIfEnding();
}

RemovalOnSignal::~RemovalOnSignal() {
  const absl::MutexLock lock(removal_mutex);
  if (slot_ < doomed_paths.size()) doomed_paths[slot_] = nullptr;
  if (--removal_count == 0) SwapHandlers(RemoveAndEnd, SIG_DFL);
  StopIfEnding();
}

}  // namespace acceld

#include "base/thread_group.h"

#include <system_error>
#include <utility>

#include "absl/strings/str_cat.h"

namespace acceld {

absl::Status ThreadGroup::Start(absl::AnyInvocable<void()> body) {
  const absl::MutexLock lock(mutex_);
  const auto self = running_.emplace(running_.end());
  try {
    *self = std::thread([this, self, body = std::move(body)]() mutable {
      std::exchange(body, nullptr)();
      std::thread previous;
      {
        const absl::MutexLock lock(mutex_);
        previous = std::exchange(last_ended_, std::move(*self));
        running_.erase(self);
        thread_ended_.SignalAll();
      }
      if (previous.joinable()) previous.join();
    });
  } catch (const std::system_error& error) {
    running_.erase(self);
    return absl::ResourceExhaustedError(absl::StrCat("cannot start a thread: ", error.what()));
  }
  return absl::OkStatus();
}

void ThreadGroup::Join() {
  std::thread last;
  {
    const absl::MutexLock lock(mutex_);
    while (!running_.empty()) thread_ended_.Wait(&mutex_);
    last = std::move(last_ended_);
  }
  if (last.joinable()) last.join();
}

}  // namespace acceld

// Runs tasks at given times, one after another. Thread-safe.
#pragma once

#include <cstdint>
#include <map>
#include <thread>
#include <utility>

#include "absl/base/thread_annotations.h"
#include "absl/functional/any_invocable.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/time.h"

namespace acceld::core {

class Timers {
 public:
  // With kManual, time stands still and tasks run only inside Advance. Tests use that.
  enum class Clock : uint8_t { kReal, kManual };
  using Handle = std::pair<absl::Time, uint64_t>;

  explicit Timers(Clock clock);
  Timers(const Timers&) = delete;
  Timers& operator=(const Timers&) = delete;
  ~Timers() { Stop(); }

  absl::Time Now() const;
  Handle After(absl::Duration delay, absl::AnyInvocable<void()> task);
  // The task may still run if it is already due.
  void Cancel(const Handle& handle);
  void Advance(absl::Duration time);
  // No task runs after this returns.
  void Stop();

 private:
  void RunDue();

  const Clock clock_;
  mutable absl::Mutex mutex_;
  absl::CondVar changed_;
  std::map<Handle, absl::AnyInvocable<void()>> tasks_ ABSL_GUARDED_BY(mutex_);
  uint64_t tasks_added_ ABSL_GUARDED_BY(mutex_) = 0;
  absl::Time manual_now_ ABSL_GUARDED_BY(mutex_);
  bool stopping_ ABSL_GUARDED_BY(mutex_) = false;
  std::thread thread_;
};

}  // namespace acceld::core

// Timers whose tasks run under one session's lock, and only while that session exists.
#pragma once

#include "absl/functional/any_invocable.h"
#include "absl/time/time.h"
#include "server/core/util/timers.h"

namespace acceld::core {

class SessionTimers {
 public:
  explicit SessionTimers(Timers& timers) : timers_(timers) {}
  virtual ~SessionTimers() = default;

  virtual Timers::Handle After(absl::Duration delay, absl::AnyInvocable<void()> task) = 0;
  // The task may still run if it is already due.
  void Cancel(const Timers::Handle& handle) { timers_.Cancel(handle); }
  absl::Time Now() const { return timers_.Now(); }

 private:
  Timers& timers_;
};

}  // namespace acceld::core

// The host's monotonic clock, behind an interface so that tests can supply their own time.
// Thread-safe.
#pragma once

#include <cstdint>
#include <ctime>

#include "base/clock.h"

namespace acceld::worker {

class Clock {
 public:
  static const Clock& System() {
    static const Clock clock;
    return clock;
  }

  virtual ~Clock() = default;

  virtual int64_t Nanos() const { return MonotonicNanos(); }
  // It may be a few milliseconds behind, but costs next to nothing.
  virtual int64_t CoarseNanos() const {
    timespec now{};
    clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
    return now.tv_sec * 1'000'000'000 + now.tv_nsec;
  }
};

}  // namespace acceld::worker

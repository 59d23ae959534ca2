// Bounds the rate of log entries that anybody can cause, and counts those it leaves out.
// Thread-safe.
#pragma once

#include <cstdint>

#include "absl/base/thread_annotations.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/time.h"

namespace acceld::log {

class Throttle {
 public:
  static constexpr int kEntriesPerPeriod = 10;
  static constexpr absl::Duration kPeriod = absl::Seconds(10);

  // Whether an entry may be written now.
  bool Allow(absl::Time now);
  // How many were left out since the last answer. It is 0 until their period is over.
  uint64_t TakeLeftOut(absl::Time now);

 private:
  absl::Mutex mutex_;
  absl::Time period_end_ ABSL_GUARDED_BY(mutex_) = absl::InfinitePast();
  int written_ ABSL_GUARDED_BY(mutex_) = 0;
  // In this period, and in those that are over.
  uint64_t left_out_now_ ABSL_GUARDED_BY(mutex_) = 0;
  uint64_t left_out_before_ ABSL_GUARDED_BY(mutex_) = 0;
};

}  // namespace acceld::log

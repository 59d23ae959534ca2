#include "server/log/throttle.h"

#include <utility>

namespace acceld::log {

bool Throttle::Allow(absl::Time now) {
  const absl::MutexLock lock(mutex_);
  if (now >= period_end_) {
    period_end_ = now + kPeriod;
    written_ = 0;
    left_out_before_ += std::exchange(left_out_now_, 0);
  }
  const bool allowed = written_ < kEntriesPerPeriod;
  if (allowed) {
    ++written_;
  } else {
    ++left_out_now_;
  }
  return allowed;
}

uint64_t Throttle::TakeLeftOut(absl::Time now) {
  const absl::MutexLock lock(mutex_);
  if (now >= period_end_) left_out_before_ += std::exchange(left_out_now_, 0);
  return std::exchange(left_out_before_, 0);
}

}  // namespace acceld::log

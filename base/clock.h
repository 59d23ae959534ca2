// The clock for deadlines and leases, which setting the date does not move.
#pragma once

#include <chrono>
#include <cstdint>

#include "absl/time/time.h"

namespace acceld {

// Comparable only with other readings of this function.
inline absl::Time MonotonicNow() {
  return absl::UnixEpoch() + absl::FromChrono(std::chrono::steady_clock::now().time_since_epoch());
}

// The same clock, as v1::Timing has it.
inline int64_t MonotonicNanos() { return absl::ToUnixNanos(MonotonicNow()); }

}  // namespace acceld

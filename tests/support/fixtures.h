// What tests against real programs share. They run in a folder that has the programs in bin/.
#pragma once

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <random>
#include <string>

#include "absl/functional/function_ref.h"
#include "absl/time/clock.h"
#include "absl/time/time.h"
#include "base/clock.h"

namespace acceld::test {

inline constexpr const char* kDaemonProgram = "bin/acceld";
inline constexpr const char* kWorkerProgram = "bin/acceld-worker";

// Long enough for a loaded machine under a sanitizer. Only a failing test waits it out.
inline constexpr absl::Duration kTestTimeout = absl::Seconds(60);

inline std::string RandomBytes(size_t size, uint64_t seed) {
  std::mt19937_64 random(seed);
  std::string bytes(size, '\0');
  for (size_t i = 0; i < size; i += sizeof(uint64_t)) {
    const uint64_t word = random();
    std::memcpy(&bytes[i], &word, std::min(sizeof(word), size - i));
  }
  return bytes;
}

// For a change that no event announces.
inline bool Eventually(absl::FunctionRef<bool()> holds) {
  const absl::Time deadline = MonotonicNow() + kTestTimeout;
  while (!holds()) {
    if (MonotonicNow() > deadline) return false;
    absl::SleepFor(absl::Milliseconds(2));
  }
  return true;
}

}  // namespace acceld::test

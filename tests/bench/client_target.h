// The counting kernel through the public C++ client, for cases that need more than a
// BenchmarkTarget.
#pragma once

#include <string>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "acceld/client.h"
#include "acceld/device.h"
#include "acceld/program.h"
#include "acceld/v1/device.pb.h"

namespace acceld::bench {

inline constexpr absl::Duration kTimeout = absl::Minutes(5);
inline constexpr LaunchShape kOneThread{.grid = 1, .block = 1};

struct Counting {
  // In a session of its own.
  static absl::StatusOr<Counting> Open(const std::string& address, const v1::Device& info);

  Session session;
  Device device;
  Kernel kernel;
};

}  // namespace acceld::bench

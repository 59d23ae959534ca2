// What a case runs against.
#pragma once

#include <sched.h>
#include <sys/types.h>

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "acceld/v1/device.pb.h"

namespace acceld::bench {

enum class Side : uint8_t {
  // The public C++ client.
  kAcceld,
  // The vendor's API.
  kNative,
  // The native code, against another libcuda.
  kPeer,
  // Generated gRPC stubs with gRPC's default settings.
  kStock,
};

struct Setup {
  Side side = Side::kAcceld;
  v1::Device device;
  // The counting kernel, compiled for the native side.
  std::string binary;
  std::string libcuda;
  std::string tcp_address;
  std::string local_address;
  pid_t daemon = 0;
  // How long a case repeats, after its warm-up.
  absl::Duration time;
  uint64_t transfer_bytes = 0;
  // Starts this program as a helper with the same setup; see child.h.
  std::vector<std::string> helper;
};

// One figure for each repetition.
using Samples = std::vector<double>;
using Step = absl::FunctionRef<absl::Status()>;

// Seconds for each run of `timed`. `untimed` follows every run, and the first tenth is warm-up.
absl::StatusOr<Samples> Repeat(const Setup& setup, Step timed, Step untimed, size_t at_least = 5);
absl::StatusOr<Samples> Repeat(const Setup& setup, Step timed);
// Each sample times `factor`; `amount` divided by each sample.
Samples Times(Samples samples, double factor);
Samples PerSecond(Samples seconds, double amount);

// Returns once the daemon's warm worker is ready, since starting one slows the device.
absl::Status AwaitWarmWorker(const Setup& setup);

}  // namespace acceld::bench

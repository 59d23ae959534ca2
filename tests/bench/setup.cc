#include "tests/bench/setup.h"

#include <cstddef>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/time/clock.h"
#include "absl/time/time.h"
#include "acceld/client.h"
#include "acceld/v1/device.pb.h"
#include "acceld/v1/session.pb.h"
#include "base/api/errors.h"
#include "base/clock.h"
#include "base/status_macros.h"

namespace acceld::bench {

absl::StatusOr<Samples> Repeat(const Setup& setup, Step timed, Step untimed, size_t at_least) {
  Samples seconds;
  const absl::Time warm = MonotonicNow() + setup.time / 10;
  for (bool first = true; seconds.size() < at_least || MonotonicNow() < warm + setup.time;
       first = false) {
    const absl::Time start = MonotonicNow();
    RETURN_IF_ERROR(timed());
    if (!first && start >= warm) seconds.push_back(absl::ToDoubleSeconds(MonotonicNow() - start));
    RETURN_IF_ERROR(untimed());
  }
  return seconds;
}

absl::StatusOr<Samples> Repeat(const Setup& setup, Step timed) {
  return Repeat(setup, timed, [] { return absl::OkStatus(); });
}

Samples Times(Samples samples, double factor) {
  for (double& sample : samples) sample *= factor;
  return samples;
}

Samples PerSecond(Samples seconds, double amount) {
  for (double& sample : seconds) sample = amount / sample;
  return seconds;
}

absl::Status AwaitWarmWorker(const Setup& setup) {
  if (setup.device.backend() == v1::BACKEND_KIND_WEBGPU) return absl::OkStatus();  // It has none.
  const Client client(setup.tcp_address);
  for (const absl::Time deadline = MonotonicNow() + absl::Minutes(1); MonotonicNow() < deadline;) {
    ASSIGN_OR_RETURN(const v1::ServerInfo info, client.GetServerInfo());
    if (info.spare_workers().contains(setup.device.name())) return absl::OkStatus();
    absl::SleepFor(absl::Milliseconds(10));
  }
  return Unavailable("the daemon has no warm worker for ", setup.device.name());
}

}  // namespace acceld::bench

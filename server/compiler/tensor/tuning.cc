#include "server/compiler/tensor/tuning.h"

#include <algorithm>
#include <cstdint>

#include "absl/time/time.h"
#include "base/status_macros.h"

namespace acceld::compile::tensor {

absl::StatusOr<LaunchShape> Tune(
    Trials& trials, std::span<const LaunchShape> candidates,
    absl::FunctionRef<absl::Status(const LaunchShape&, CommandSink&)> launch) {
  constexpr absl::Duration kBudget = absl::Milliseconds(100);
  // Long enough for the host's clock to time the device.
  constexpr absl::Duration kTrialTime = absl::Milliseconds(2);
  constexpr int64_t kMaxRuns = 32;
  absl::Duration spent;
  const auto time = [&](const LaunchShape& shape, int64_t runs) {
    auto taken = trials.Time([&](CommandSink& sink) {
      absl::Status status;
      for (int64_t run = 0; run < runs && status.ok(); ++run) status = launch(shape, sink);
      return status;
    });
    spent += taken.value_or(absl::ZeroDuration());
    return taken;
  };
  // A first run may touch fresh pages, or finish a compile.
  RETURN_IF_ERROR(time(candidates[0], 1).status());
  spent = absl::ZeroDuration();
  ASSIGN_OR_RETURN(const absl::Duration once, time(candidates[0], 1));
  const int64_t runs = std::clamp<int64_t>(kTrialTime / once, 1, kMaxRuns);
  LaunchShape best = candidates[0];
  absl::Duration least = absl::InfiniteDuration();
  for (const LaunchShape& shape : candidates) {
    if (spent > kBudget) break;
    ASSIGN_OR_RETURN(const absl::Duration taken, time(shape, runs));
    if (taken >= least) continue;
    least = taken;
    best = shape;
  }
  return best;
}

}  // namespace acceld::compile::tensor

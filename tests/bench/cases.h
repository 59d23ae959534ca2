// The benchmark's cases. Each checks its results, and returns one figure for each repetition.
#pragma once

#include <vector>

#include "tests/bench/subject.h"

namespace acceld::bench {

using Samples = std::vector<double>;

struct Workload {
  // How long a case repeats, after its warm-up.
  absl::Duration time;
  // Random bytes, as many as the subjects' transfer buffers hold.
  std::vector<char> payload;
};

// Microseconds for each launch, or for each allocation and free.
absl::StatusOr<Samples> RoundTrip(Subject& subject, const Workload& workload);
absl::StatusOr<Samples> PipelinedLaunch(Subject& subject, const Workload& workload);
absl::StatusOr<Samples> AllocateAndFree(Subject& subject, const Workload& workload);
// GB/s, to and from ordinary pageable memory.
absl::StatusOr<Samples> Upload(Subject& subject, const Workload& workload);
absl::StatusOr<Samples> Download(Subject& subject, const Workload& workload);

}  // namespace acceld::bench

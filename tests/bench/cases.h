// The cases that compare sides. Each checks its results.
#pragma once

#include <string_view>

#include "absl/status/statusor.h"
#include "tests/bench/setup.h"

namespace acceld::bench {

// Microseconds for each launch, or for each allocation and free.
absl::StatusOr<Samples> RoundTripTcp(const Setup& setup);
absl::StatusOr<Samples> RoundTripLocal(const Setup& setup);
absl::StatusOr<Samples> PipelinedLaunch(const Setup& setup);
absl::StatusOr<Samples> GraphLaunch(const Setup& setup);
absl::StatusOr<Samples> GraphRoundTrip(const Setup& setup);
absl::StatusOr<Samples> AllocateAndFree(const Setup& setup);

// GB/s.
absl::StatusOr<Samples> UploadTcp(const Setup& setup);
absl::StatusOr<Samples> DownloadTcp(const Setup& setup);
absl::StatusOr<Samples> UploadMapped(const Setup& setup);
absl::StatusOr<Samples> DownloadMapped(const Setup& setup);
// For the acceld side only.
absl::StatusOr<Samples> UploadCached(const Setup& setup);

// Milliseconds.
absl::StatusOr<Samples> FirstResult(const Setup& setup);
// One repetition of that, for a native side in a process that has not touched the driver.
absl::StatusOr<Samples> FirstResultOnce(const Setup& setup);
inline constexpr std::string_view kFirstResultOnce = "first_result_once";

}  // namespace acceld::bench

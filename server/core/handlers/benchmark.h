// Times one operation over many runs, beside the device, so that no client's network is in the
// figures or lengthens an exclusive lease. Thread-safe.
#pragma once

#include "absl/status/statusor.h"
#include "acceld/v1/timing.pb.h"
#include "server/core/session/session.h"
#include "server/core/util/call.h"

namespace acceld::core {

absl::StatusOr<v1::BenchmarkResponse> Benchmark(Session& session,
                                                const v1::BenchmarkRequest& request,
                                                const Call& call);

}  // namespace acceld::core

// Helpers for gRPC's completion queues.
#pragma once

#include <grpcpp/completion_queue.h>

#include "absl/time/time.h"

namespace acceld::internal {

inline gpr_timespec DeadlineAfter(absl::Duration timeout) {
  if (timeout <= absl::ZeroDuration()) return gpr_inf_past(GPR_CLOCK_MONOTONIC);
  if (timeout > absl::Hours(24 * 365)) return gpr_inf_future(GPR_CLOCK_MONOTONIC);
  return gpr_time_add(gpr_now(GPR_CLOCK_MONOTONIC),
                      gpr_time_from_nanos(absl::ToInt64Nanoseconds(timeout), GPR_TIMESPAN));
}

inline void Drain(grpc::CompletionQueue& queue) {
  queue.Shutdown();
  void* tag = nullptr;
  bool ok = false;
  while (queue.Next(&tag, &ok)) {
  }
}

}  // namespace acceld::internal

// Times the launch shapes that a tensor program could use, on a queue that the daemon does not know
// of. Belongs to the worker's main thread.
#pragma once

#include <cstdint>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "acceld/v1/error.pb.h"
#include "backends/backend.h"
#include "base/api/errors.h"
#include "base/clock.h"
#include "base/status_macros.h"
#include "server/compiler/composite.h"
#include "server/protocol/wire.h"
#include "server/worker/runtime/memory/buffer_pool.h"
#include "server/worker/runtime/queues/worker_queue.h"

namespace acceld::worker {

class Autotuner final : public compile::Trials {
 public:
  Autotuner(backend::Device& device, BufferPool& pool)
      : pool_(pool), queue_(TimelineId{}, device, device.CreateQueue()) {}

  absl::StatusOr<absl::Duration> Time(
      absl::FunctionRef<absl::Status(compile::CommandSink&)> enqueue) override {
    const absl::Time start = MonotonicNow();
    absl::Status outcome = queue_.Begin(++runs_, pool_);
    if (outcome.ok()) outcome = enqueue(queue_);
    if (!outcome.ok() && ReasonOf(outcome) == v1::ERROR_REASON_DEVICE_LOST) return outcome;
    RETURN_IF_ERROR(queue_.End(outcome, /*coalesce=*/false));
    RETURN_IF_ERROR(queue_.Drain());
    queue_.ForgetFailures(runs_);
    RETURN_IF_ERROR(outcome);
    return MonotonicNow() - start;
  }

 private:
  BufferPool& pool_;
  WorkerQueue queue_;
  uint64_t runs_ = 0;
};

}  // namespace acceld::worker

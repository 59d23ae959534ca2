// A CUDA stream, with a timeline made of events.
#pragma once

#include <cstdint>
#include <deque>
#include <memory>
#include <string>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/time.h"
#include "backends/backend.h"
#include "backends/cuda/api.h"
#include "backends/cuda/stacks.h"
#include "backends/cuda/stopwatch.h"
#include "backends/torch.h"

namespace acceld::backend::cuda {

class CudaQueue final : public Queue, public TorchQueue {
 public:
  // Takes over `stream`.
  CudaQueue(const Context& context, Stacks& stacks, CUstream stream)
      : context_(context), stacks_(stacks), stream_(stream), stopwatch_(*context.api) {}
  ~CudaQueue() override;

  absl::Status Enqueue(const Command& command) override;
  absl::Status EnqueueWait(const Queue& other, uint64_t value) override;
  absl::Status Signal(uint64_t value) override;
  absl::Status EnqueueTimestamp() override { return stopwatch_.Record(stream_); }
  absl::StatusOr<int64_t> TakeTimestamp() override { return stopwatch_.Take(); }
  absl::StatusOr<uint64_t> Completed() override;
  absl::StatusOr<uint64_t> Wait(uint64_t value, absl::Duration timeout) override;

  std::string TorchDevice() const override { return absl::StrCat("cuda:", context_.device); }
  absl::StatusOr<void*> TorchStream() override;

  CUstream stream() const { return stream_; }

 private:
  struct Marker {
    uint64_t value;
    CUevent event;
  };

  absl::Status Run(const Copy& copy);
  absl::Status Run(const StridedCopy& copy);
  absl::Status Run(const Fill& fill);
  absl::Status Run(const Dispatch& dispatch);

  const Context& context_;
  Stacks& stacks_;
  std::shared_ptr<void> larger_stacks_;
  CUstream stream_;
  Stopwatch stopwatch_;

  mutable absl::Mutex mutex_;
  std::deque<Marker> pending_ ABSL_GUARDED_BY(mutex_);
  std::vector<CUevent> spare_events_ ABSL_GUARDED_BY(mutex_);
  uint64_t completed_ ABSL_GUARDED_BY(mutex_) = 0;
};

}  // namespace acceld::backend::cuda

#include "backends/cuda/queue.h"

#include <algorithm>
#include <array>
#include <variant>

#include "backends/cuda/arguments.h"
#include "backends/cuda/program.h"
#include "backends/marker_queue.h"
#include "base/api/errors.h"
#include "base/api/extent.h"
#include "base/status_macros.h"

namespace acceld::backend::cuda {

CudaQueue::~CudaQueue() {
  const Api& api = context_.Enter();
  for (const Marker& marker : pending_) api.cuEventDestroy(marker.event);
  for (CUevent event : spare_events_) api.cuEventDestroy(event);
  api.cuStreamDestroy(stream_);
}

absl::StatusOr<void*> CudaQueue::TorchStream() {
  // Some of PyTorch's kernels are recursive, such as those of the Bessel functions.
  if (larger_stacks_ == nullptr) {
    ASSIGN_OR_RETURN(larger_stacks_, stacks_.Enlarge());
  }
  return stream_;
}

absl::Status CudaQueue::Enqueue(const Command& command) {
  return std::visit([this](const auto& kind) { return Run(kind); }, command);
}

absl::Status CudaQueue::Run(const Copy& copy) {
  const Api& api = *context_.api;
  return api.Check(api.cuMemcpyAsync(AddressOf(copy.target, copy.target_offset),
                                     AddressOf(copy.source.buffer, copy.source.offset),
                                     copy.source.size, stream_),
                   "cuMemcpyAsync");
}

absl::Status CudaQueue::Run(const StridedCopy& copy) {
  const Api& api = *context_.api;
  const auto enqueue = [&](const CUDA_MEMCPY3D& piece) {
    return api.cuMemcpy3DAsync(&piece, stream_);
  };
  return api.Check(ForEachPiece(copy, enqueue), "cuMemcpy3DAsync");
}

absl::Status CudaQueue::Run(const Fill& fill) {
  const Api& api = *context_.api;
  return api.Check(api.cuMemsetD32Async(AddressOf(fill.range.buffer, fill.range.offset),
                                        fill.pattern, fill.range.size / 4, stream_),
                   "cuMemsetD32Async");
}

absl::Status CudaQueue::Run(const Dispatch& dispatch) {
  const Api& api = *context_.api;
  ParameterBlock parameters(dispatch.parameters);
  const auto& [grid_x, grid_y, grid_z] = dispatch.grid;
  const auto& [block_x, block_y, block_z] = dispatch.block;
  CUfunction function =
      static_cast<const CudaProgram*>(dispatch.program)->function(dispatch.kernel);
  if (!HasAttributes(dispatch)) {
    return api.Check(
        api.cuLaunchKernel(function, grid_x, grid_y, grid_z, block_x, block_y, block_z,
                           dispatch.shared_bytes, stream_, nullptr, parameters.extra()),
        "cuLaunchKernel");
  }
  std::array<CUlaunchAttribute, 2> attributes = {
      {{.id = CU_LAUNCH_ATTRIBUTE_COOPERATIVE, .value = {.cooperative = dispatch.cooperative}},
       {.id = dispatch.cluster == Extent{} ? CU_LAUNCH_ATTRIBUTE_IGNORE
                                           : CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION,
        .value = {.clusterDim = {dispatch.cluster[0], dispatch.cluster[1], dispatch.cluster[2]}}}}};
  const CUlaunchConfig config{grid_x,
                              grid_y,
                              grid_z,
                              block_x,
                              block_y,
                              block_z,
                              dispatch.shared_bytes,
                              stream_,
                              attributes.data(),
                              attributes.size()};
  return api.Check(api.cuLaunchKernelEx(&config, function, nullptr, parameters.extra()),
                   "cuLaunchKernelEx");
}

absl::Status CudaQueue::EnqueueWait(const Queue& other, uint64_t value) {
  const auto& source = static_cast<const CudaQueue&>(other);
  const absl::MutexLock lock(source.mutex_);
  if (source.completed_ >= value) return absl::OkStatus();
  // The wait captures the event as it is now, so the event can be reused afterwards.
  const auto marker = std::ranges::lower_bound(source.pending_, value, {}, &Marker::value);
  const Api& api = *context_.api;
  return api.Check(api.cuStreamWaitEvent(stream_, marker->event, 0), "cuStreamWaitEvent");
}

absl::Status CudaQueue::Signal(uint64_t value) {
  const Api& api = *context_.api;
  const absl::MutexLock lock(mutex_);
  if (spare_events_.empty()) {
    CUevent event = nullptr;
    RETURN_IF_ERROR(api.Check(api.cuEventCreate(&event, CU_EVENT_DISABLE_TIMING), "cuEventCreate"));
    spare_events_.push_back(event);
  }
  RETURN_IF_ERROR(api.Check(api.cuEventRecord(spare_events_.back(), stream_), "cuEventRecord"));
  pending_.push_back({value, spare_events_.back()});
  spare_events_.pop_back();
  return absl::OkStatus();
}

absl::StatusOr<uint64_t> CudaQueue::Completed() {
  const Api& api = *context_.api;
  const absl::MutexLock lock(mutex_);
  while (!pending_.empty()) {
    const CUresult result = api.cuEventQuery(pending_.front().event);
    if (result == CUDA_ERROR_NOT_READY) break;
    if (result != CUDA_SUCCESS) return DeviceLost(api.Failure(result, "cuEventQuery").message());
    completed_ = pending_.front().value;
    spare_events_.push_back(pending_.front().event);
    pending_.pop_front();
  }
  return completed_;
}

absl::StatusOr<uint64_t> CudaQueue::Wait(uint64_t value, absl::Duration timeout) {
  // cuEventSynchronize has no timeout, and either burns a core or needs slower events.
  context_.Enter();
  return PollUntil(*this, value, timeout);
}

}  // namespace acceld::backend::cuda

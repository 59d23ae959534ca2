#include "backends/cuda/stopwatch.h"

#include <cmath>
#include <utility>

#include "base/status_macros.h"

namespace acceld::backend::cuda {

Stopwatch::~Stopwatch() {
  for (CUevent event : events_) api_.cuEventDestroy(event);
  for (CUevent event : spare_) api_.cuEventDestroy(event);
}

absl::Status Stopwatch::Record(CUstream stream) {
  if (spare_.empty()) {
    CUevent event = nullptr;
    RETURN_IF_ERROR(api_.Check(api_.cuEventCreate(&event, CU_EVENT_DEFAULT), "cuEventCreate"));
    spare_.push_back(event);
  }
  RETURN_IF_ERROR(api_.Check(api_.cuEventRecord(spare_.back(), stream), "cuEventRecord"));
  events_.push_back(spare_.back());
  spare_.pop_back();
  return absl::OkStatus();
}

absl::StatusOr<int64_t> Stopwatch::Take() {
  if (!std::exchange(started_, true)) return nanos_;
  float milliseconds = 0;
  RETURN_IF_ERROR(api_.Check(api_.cuEventElapsedTime(&milliseconds, events_[0], events_[1]),
                             "cuEventElapsedTime"));
  spare_.push_back(events_.front());
  events_.pop_front();
  return nanos_ += std::llround(1e6 * milliseconds);
}

}  // namespace acceld::backend::cuda

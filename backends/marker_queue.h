// The timeline of a queue whose driver has only events or fences that fire once.
#pragma once

#include <cstdint>
#include <deque>
#include <memory>
#include <utility>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/time.h"
#include "backends/backend.h"

namespace acceld::backend {

// Queue::Wait, for a driver whose own wait has no timeout or burns a core.
absl::StatusOr<uint64_t> PollUntil(Queue& queue, uint64_t value, absl::Duration timeout);

class MarkerQueue : public Queue {
 public:
  absl::Status EnqueueWait(const Queue& other, uint64_t value) final;
  absl::Status Signal(uint64_t value) final;
  absl::StatusOr<uint64_t> Completed() final;
  absl::StatusOr<uint64_t> Wait(uint64_t value, absl::Duration timeout) final {
    return PollUntil(*this, value, timeout);
  }

 protected:
  // The driver's event. Any thread may release it, and only once no queue waits for it.
  using Marker = std::shared_ptr<void>;

  // Starts everything enqueued, and returns a marker that passes when that has finished.
  virtual absl::StatusOr<Marker> Mark() = 0;
  // Any thread. An error loses the device.
  virtual absl::StatusOr<bool> HasPassed(void* marker) = 0;
  // Delays later commands until another queue's marker has passed.
  virtual absl::Status HoldFor(void* marker) = 0;

  // Keeps `object` until the commands so far have finished.
  void Keep(std::shared_ptr<void> object) { kept_.push_back(std::move(object)); }

 private:
  struct Point {
    uint64_t value;
    Marker marker;
    std::vector<std::shared_ptr<void>> kept;
  };

  // Null if the timeline has reached `value`.
  Marker MarkerOf(uint64_t value) const;

  std::vector<std::shared_ptr<void>> kept_;
  mutable absl::Mutex mutex_;
  std::deque<Point> pending_ ABSL_GUARDED_BY(mutex_);
  uint64_t completed_ ABSL_GUARDED_BY(mutex_) = 0;
};

}  // namespace acceld::backend

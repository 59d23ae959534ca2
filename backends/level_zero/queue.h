// An immediate command list, with a timeline made of events.
#pragma once

#include <memory>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "backends/backend.h"
#include "backends/level_zero/api.h"

namespace acceld::backend::level_zero {

// A device's events. Thread-safe.
class Events {
 public:
  explicit Events(const Context& context) : context_(context) {}

  // It has not been signalled. Once released, it is used again.
  absl::StatusOr<std::shared_ptr<void>> Take();

 private:
  const Context& context_;
  absl::Mutex mutex_;
  std::vector<Owned<ze_event_pool_handle_t>> pools_ ABSL_GUARDED_BY(mutex_);
  std::vector<Owned<ze_event_handle_t>> all_ ABSL_GUARDED_BY(mutex_);
  std::vector<ze_event_handle_t> spare_ ABSL_GUARDED_BY(mutex_);
};

absl::StatusOr<std::unique_ptr<Queue>> CreateZeQueue(const Context& context, Device& device,
                                                     Events& events);

}  // namespace acceld::backend::level_zero

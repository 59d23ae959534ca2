// Times the operations of one queue, and places the device's timestamps on the host's clock.
// Belongs to the worker's main thread.
#pragma once

#include <cstdint>
#include <deque>
#include <optional>
#include <string>

#include "absl/status/status.h"
#include "backends/backend.h"
#include "server/protocol/wire.h"
#include "server/worker/runtime/queues/clock.h"

namespace acceld::worker {

class OperationTimer {
 public:
  explicit OperationTimer(const Clock& clock) : clock_(clock) {}

  // Whether Stop is due.
  bool running() const { return running_; }
  absl::Status Start(backend::Queue& queue, wire::Point point);
  absl::Status Stop(backend::Queue& queue, bool succeeded);
  // Appends a wire::Timed for each that has succeeded, up to the value `completed`.
  absl::Status Report(backend::Queue& queue, uint64_t completed, std::string& replies);

 private:
  struct Entry {
    wire::Timed timed;
    int64_t enqueued_nanos = 0;
    bool succeeded = false;
  };

  const Clock& clock_;
  std::deque<Entry> pending_;
  bool running_ = false;
  // From the device's clock to the host's.
  std::optional<int64_t> offset_;
  int64_t last_end_ = 0;
};

}  // namespace acceld::worker

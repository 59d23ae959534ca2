// Starts each worker as a child process. A thread of its own starts the process, reads what it
// says, and reaps it. Thread-safe.
#pragma once

#include <memory>
#include <string>
#include <utility>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "base/thread_group.h"
#include "server/core/link/link.h"
#include "server/protocol/control.pb.h"

namespace acceld::worker {

class ProcessLauncher final : public Launcher {
 public:
  // A worker that is still there `exit_timeout` after it was killed counts as stuck. `threads`
  // must outlive the workers.
  ProcessLauncher(std::string program, absl::Duration exit_timeout, ThreadGroup& threads)
      : program_(std::move(program)), exit_timeout_(exit_timeout), threads_(threads) {}

  absl::StatusOr<Link> Start(const ControlRequest::Open& open,
                             std::unique_ptr<Listener> listener) override;

 private:
  const std::string program_;
  const absl::Duration exit_timeout_;
  ThreadGroup& threads_;
};

}  // namespace acceld::worker

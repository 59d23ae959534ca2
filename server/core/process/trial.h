// One run of a probe's test: a worker starts as it would for a session, opens its device, runs a
// tiny kernel and ends. Thread-safe.
#pragma once

#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/time/time.h"
#include "server/protocol/control.pb.h"

namespace acceld::worker {

struct Trial {
  absl::Status error;
  bool opened = false;
  bool timed_out = false;
  ControlReply::TestFault fault = ControlReply::TEST_FAULT_OTHER;
  // Oldest first, if the sandbox was asked to report them.
  std::vector<std::string> denials;
};

// Returns once the worker has gone, and so has let go of the device.
Trial RunTrial(const std::string& program, ControlRequest::Open open, absl::Duration timeout);

}  // namespace acceld::worker

// The worker's half of a probe's test: it compiles a tiny kernel as a session would, runs it, and
// checks the result. For a worker's main thread.
#pragma once

#include "absl/status/status.h"
#include "backends/backend.h"
#include "server/protocol/control.pb.h"
#include "server/worker/runtime/programs.h"

namespace acceld::worker {

// A device that has no compiler is tested with copies alone. `reply` gets the kind of fault. Call
// it once: it frees nothing, since a device that has failed may still be using it.
absl::Status RunTinyKernel(backend::Device& device, Programs& programs, ControlReply& reply);

}  // namespace acceld::worker

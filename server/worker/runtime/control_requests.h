// Answers the control requests that follow Open. Belongs to the worker's second thread, so that
// compiling delays no work.
#pragma once

#include "absl/status/status.h"
#include "backends/backend.h"
#include "base/os/file.h"
#include "server/protocol/control.pb.h"
#include "server/worker/runtime/pending_imports.h"
#include "server/worker/runtime/programs.h"

namespace acceld::worker {

// `attachment` is the descriptor that came with the request, if any.
absl::Status HandleControlRequest(backend::Device& device, Programs& programs,
                                  PendingImports& imports, const ControlRequest& request,
                                  const Fd& attachment, ControlReply& reply);

}  // namespace acceld::worker

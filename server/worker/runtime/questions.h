// Answers the control requests that follow Open. Belongs to the worker's second thread, so that
// compiling holds up no work.
#pragma once

#include "server/worker/control.pb.h"
#include "server/worker/runtime/programs.h"

namespace acceld::worker {

absl::Status AnswerQuestion(backend::Device& device, Programs& programs,
                            const ControlRequest& request, ControlReply& reply);

}  // namespace acceld::worker

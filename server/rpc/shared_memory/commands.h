// An Execute stream through shared memory. The batches are the same messages, and go to the same
// core::Stream, as over gRPC.
#pragma once

#include <memory>

#include "absl/status/status.h"
#include "base/os/file.h"
#include "server/core/session/session.h"

namespace acceld::rpc {

// Answers the client on `socket`, and serves it until it goes or the stream ends.
absl::Status ServeCommands(const std::shared_ptr<core::Session>& session, Fd socket);

}  // namespace acceld::rpc

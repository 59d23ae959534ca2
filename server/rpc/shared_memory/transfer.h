// A write or a read for a client on this host, which copies the bytes to or from the worker's
// staging memory itself. base/ipc/shared_memory_transport.h has the protocol. It runs on its
// connection's thread.
#pragma once

#include "absl/status/status.h"
#include "base/os/file.h"
#include "server/core/session/session.h"
#include "server/rpc/calls/call_observer.h"

namespace acceld::rpc {

// Reads the client's request from `socket`, serves it, and sends the outcome. To `observer` it is
// the call that does the same over gRPC.
absl::Status ServeTransfer(core::Session& session, const Fd& socket, const CallObserver& observer);

}  // namespace acceld::rpc

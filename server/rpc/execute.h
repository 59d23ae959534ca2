// The Execute streams, served from a completion queue. One thread reads and applies batches, and
// polls briefly after activity. Whichever thread has news writes it, so nothing on the way from a
// batch to its completion waits for another thread to wake.
#pragma once

#include "server/core/core.h"
#include "server/rpc/calls/authenticator.h"
#include "server/rpc/calls/dispatcher.h"
#include "server/rpc/service.h"

namespace acceld::rpc {

// Returns once the server has shut down and every stream has ended. It shuts `queue` down. The
// other calls also arrive on that queue, and go to `dispatcher`.
void ServeStreams(core::Core& core, const Authenticator& authenticator, Service& service,
                  Dispatcher& dispatcher, grpc::ServerCompletionQueue& queue);

}  // namespace acceld::rpc

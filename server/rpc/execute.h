// The Execute streams, served from a completion queue by an EventLoop. All that a stream does in
// its session runs on that session's strand, so no session waits for another's parsing, validation
// or lock. Whichever thread has events writes them, so nothing on the way from a small batch to its
// completion waits for another thread to wake.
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

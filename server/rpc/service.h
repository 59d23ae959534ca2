// Every method of the Acceld service but Execute. Each call has a thread, and may block it.
#pragma once

#include <memory>

#include "acceld/v1/service.grpc.pb.h"
#include "server/core/core.h"
#include "server/rpc/calls/call_observer.h"
#include "server/rpc/calls/dispatcher.h"
#include "server/rpc/peers.h"
#include "server/rpc/server.h"

namespace acceld::rpc {

using Service = v1::Acceld::WithRawMethod_Execute<v1::Acceld::Service>;

// gRPC gets only Execute from the result. The other methods are added to `dispatcher`.
std::unique_ptr<Service> CreateService(core::Core& core, Dispatcher& dispatcher, Peers& peers,
                                       const Endpoints& endpoints, CallObserver observer);

}  // namespace acceld::rpc

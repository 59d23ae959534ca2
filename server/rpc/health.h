// The standard health service, which needs no credentials. Each call has a thread.
#pragma once

#include <memory>

#include "server/core/core.h"
#include "server/rpc/doorkeeper.h"

namespace acceld::rpc {

std::unique_ptr<grpc::Service> CreateHealthService(const core::Core& core,
                                                   const Doorkeeper& doorkeeper);

}  // namespace acceld::rpc

// The standard health service, which needs no credentials.
#pragma once

#include "server/core/core.h"
#include "server/rpc/calls/dispatcher.h"

namespace acceld::rpc {

void AddHealthService(const core::Core& core, Dispatcher& dispatcher);

}  // namespace acceld::rpc

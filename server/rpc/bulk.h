// The calls that move bulk bytes. Each runs on its call's thread.
#pragma once

#include "server/core/transfers.h"
#include "server/rpc/connections.h"
#include "server/rpc/exchange.h"
#include "server/rpc/session_call.h"

namespace acceld::rpc {

absl::Status ServeWrite(core::Through through, const SessionCall& call, Exchange& exchange);
absl::Status ServeRead(core::Through through, const SessionCall& call, Exchange& exchange);

// ReceiveBuffer, which checks its ticket before it reads anything.
absl::Status ServeReceive(const core::Core& core, Connections::Call& admission, Exchange& exchange);

}  // namespace acceld::rpc

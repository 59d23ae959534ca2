// The calls that move bulk bytes. Each runs on its call's thread.
#pragma once

#include "absl/status/status.h"
#include "server/core/handlers/tickets.h"
#include "server/core/transfer/transfers.h"
#include "server/rpc/calls/exchange.h"
#include "server/rpc/session_call.h"

namespace acceld::rpc {

absl::Status ServeWrite(core::Through through, const SessionCall& call, Exchange& exchange);
absl::Status ServeRead(core::Through through, const SessionCall& call, Exchange& exchange);

// ReceiveBuffer.
absl::Status ServeReceive(const core::Redeemed& ticket, Exchange& exchange);

}  // namespace acceld::rpc

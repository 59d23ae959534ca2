// The calls that stream events until the client leaves. Each runs on its call's thread.
#pragma once

#include "absl/status/status.h"
#include "server/core/core.h"
#include "server/core/tenancy/tenants.h"
#include "server/rpc/calls/exchange.h"

namespace acceld::rpc {

absl::Status StreamPressure(core::Core& core, const core::Caller& caller, Exchange& exchange);
absl::Status StreamTrace(core::Core& core, const core::Caller& caller, Exchange& exchange);

}  // namespace acceld::rpc

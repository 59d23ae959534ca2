// What the main thread does while the daemon serves: signals, reloads, the supervisor's watchdog,
// and the drain.
#pragma once

#include "base/os/file.h"
#include "server/attach/gateway.h"
#include "server/config/flags.h"
#include "server/core/core.h"
#include "server/rpc/server.h"
#include "server/supervisor.h"

namespace acceld {

// Before any thread starts, so that all inherit the mask.
Fd CatchSignals();

// Returns once the core has been stopped.
void ServeUntilStopped(const config::Config& config, const Fd& signals,
                       const Supervisor& supervisor, core::Core& core, rpc::Server& server,
                       attach::Gateway& gateway);

}  // namespace acceld

// Charges a session for what its driver takes beside buffers: programs' variables, kernels' stacks
// and libraries. Only a library's workspace is known before it has been taken. The session's lock
// is held.
#pragma once

#include <cstdint>

#include "absl/status/status.h"
#include "server/core/accounting/ledger.h"
#include "server/core/model/device.h"
#include "server/core/model/program.h"
#include "server/protocol/control.pb.h"

namespace acceld::core {

// For a program that has just been loaded. On an error, it must be unloaded.
absl::Status ChargeProgram(const Ledger& ledger, Program& program, uint64_t bytes);

// Charges it if it fits, and tells the worker, which waits. An error means that the worker has
// broken the protocol.
absl::Status GrantWorkspace(const Ledger& ledger, Device& device, uint64_t bytes);

// Asks the worker for its driver's figure, unless it owes one or has none.
void RequestMeasurement(Device& device);
// An error means that the figure does not fit the budgets, and that the worker must be ended.
absl::Status ApplyMeasurement(const Ledger& ledger, Device& device,
                              const worker::ControlReply& reply);

}  // namespace acceld::core

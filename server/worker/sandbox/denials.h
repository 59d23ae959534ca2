// Tells what the sandbox denies, which the kernel does not. It is for finding out why a driver
// fails there, and never for a worker that serves a client: its thread stays outside the sandbox.
#pragma once

#include <future>

#include "server/protocol/control.pb.h"

namespace acceld::worker {

// Call it before entering the sandbox, and give the result the filter's listener as soon as there
// is one. From then on a thread answers the calls that the filter passes on, as the sandbox would,
// and prints a line for each new denial.
std::promise<int> ReportDenials(const SandboxConfig& config);

}  // namespace acceld::worker

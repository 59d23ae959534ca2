// Tests the devices that probes have listed, and decides which are served. Thread-safe.
#pragma once

#include <span>

#include "server/core/process/probe.h"

namespace acceld::worker {

// Empties each device that must not be served, and adds to its result's reason what failed and
// what to do. `earlier` is the last search, if any. The first search leaves slow tests to a retry.
void TestDevices(const ProbeOptions& options, std::span<const ProbeResult> earlier,
                 std::span<ProbeResult* const> results);

}  // namespace acceld::worker

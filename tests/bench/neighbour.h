// The case that shows whether one session's validation delays another session.
#pragma once

#include <string>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "tests/bench/setup.h"

namespace acceld::bench {

// The p99 of a small session's launch and wait beside a neighbour, divided by its p99 alone.
absl::StatusOr<Samples> NoisyNeighbour(const Setup& setup);

// The neighbour, for a child process. It replays a large graph with every node patched, and prints
// one byte each time that it has checked the result. It returns only on failure.
absl::Status RunNeighbour(const std::string& address);

}  // namespace acceld::bench

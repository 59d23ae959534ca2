// Measuring in a process of its own: for a peer's libcuda, for gRPC without this program's tuning,
// and for a cold start. The child is this program, with the flags in Setup::helper.
#pragma once

#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "tests/bench/setup.h"

namespace acceld::bench {

struct Figures {
  double median = 0;
  // Only 1% of the repetitions were worse.
  double p99 = 0;
};

absl::StatusOr<Figures> MeasureInChild(const Setup& setup, std::string_view case_name);
// What the child prints.
std::string ChildReport(const Figures& figures);

}  // namespace acceld::bench

// The daemon's command line.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "server/config/address.h"
#include "server/core/environment.h"

namespace acceld::config {

struct Config {
  std::vector<std::string> listen;
  // Unset for none.
  std::optional<HostPort> metrics_listen;
  worker::ProbeOptions probe;
  core::BudgetRules budgets;
  core::Settings settings;
  // The daemon stops when this descriptor reaches its end; -1 for none.
  int lifeline_fd = -1;
  bool verbose = false;
  bool quiet = false;
};

// Prints and exits for --help, --version and an unknown or malformed flag.
absl::StatusOr<Config> ParseFlags(int argc, const char* const* argv);

}  // namespace acceld::config

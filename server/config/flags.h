// The daemon's command line, and the config file's keys that stand for flags.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "server/config/address.h"
#include "server/config/file.h"
#include "server/core/accounting/budgets.h"
#include "server/core/process/probe.h"
#include "server/core/util/settings.h"
#include "server/log/log.h"

namespace acceld::config {

struct Config {
  // Gives an error that begins with a flag the line of the file, if the flag came from there.
  absl::Status Locate(const absl::Status& error) const;

  std::vector<std::string> listen;
  // Unset for none.
  std::optional<HostPort> metrics_listen;
  std::vector<std::string> metrics_hosts;
  // Unset for none.
  std::optional<HostPort> attach_listen;
  absl::Duration attach_timeout;
  absl::Duration attach_token_lifetime;
  // Empty for the first that is on PATH.
  std::string browser;
  worker::ProbeOptions probe;
  core::BudgetRules budgets;
  core::Settings settings;
  // Empty for none.
  std::string file_path;
  ConfigFile file;
  std::vector<ConfigFile::Flag> flags_from_file;
  bool check_only = false;
  bool allow_insecure_remote = false;
  bool strict_sandbox = false;
  // How often to look for changes to the file; 0 for never.
  absl::Duration watch_config;
  std::vector<std::string> peers;
  log::Format log_format = log::Format::kText;
  // The daemon stops when this descriptor reaches its end; -1 for none.
  int lifeline_fd = -1;
  bool verbose = false;
  bool quiet = false;
};

// Prints and exits for --help, --version and an unknown or malformed flag.
// The `inherited` addresses take the place of the default ones.
absl::StatusOr<Config> ParseFlags(int argc, const char* const* argv,
                                  const std::vector<std::string>& inherited = {});
// The config file as it is now, if the running daemon can take its tenants and TLS files.
absl::StatusOr<ConfigFile> Reread(const Config& running);

}  // namespace acceld::config

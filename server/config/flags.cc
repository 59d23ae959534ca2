#include "server/config/flags.h"

#include <sys/types.h>
#include <unistd.h>

#include <CLI/CLI.hpp>
#include <algorithm>
#include <array>
#include <cstdint>
#include <cstdlib>
#include <filesystem>
#include <numeric>
#include <string_view>
#include <system_error>
#include <tuple>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/strip.h"
#include "acceld/v1/device.pb.h"
#include "base/addresses.h"
#include "base/api/errors.h"
#include "base/api/names.h"
#include "base/commit.h"
#include "base/os/file.h"
#include "base/status_macros.h"
#include "base/text.h"
#include "base/version.h"

namespace acceld::config {
namespace {

// The flags that need more than CLI11's conversions.
struct Text {
  std::string metrics_listen = "127.0.0.1:9420";
  std::string attach_listen = "none";
  std::string attach_timeout = "15s";
  std::string attach_token_lifetime = "5m";
  std::vector<std::string> backends;
  std::vector<std::string> backend_options;
  std::string cache_size = "1GiB";
  std::string upload_cache_size = "8GiB";
  std::string default_lease = "30s";
  std::string max_lease = "1h";
  std::string max_parked_time = "24h";
  std::string max_parked_size = "256GiB";
  std::string max_hold = "5s";
  std::string max_queued_bytes = "64MiB";
  std::string max_kernel_time = "1h";
  std::string max_compile_time = "10m";
  std::string drain_timeout = "30s";
  std::string quarantine_after = "30s";
  std::string sandbox = "on";
  std::string max_worker_memory = "4GiB";
  std::string watch_config = "0";
  std::string log_format = "auto";
};

std::string Environment(const char* name) {
  const char* value = std::getenv(name);  // NOLINT(concurrency-mt-unsafe): no thread exists yet.
  return value != nullptr ? value : "";
}

std::string DefaultSocket() {
  const std::string folder = Environment("XDG_RUNTIME_DIR");
  std::error_code ignored;
  return std::filesystem::is_directory(folder, ignored)
             ? absl::StrCat("unix:", folder, "/acceld.sock")
             : absl::StrCat("unix:/tmp/acceld-", getuid(), ".sock");
}

// The daemon's part of one of the user's XDG folders. Empty if the user has no home.
std::string UserFolder(const char* variable, std::string_view in_home) {
  if (const std::string folder = Environment(variable); !folder.empty()) return folder + "/acceld";
  const std::string home = Environment("HOME");
  return home.empty() ? "" : absl::StrCat(home, "/", in_home, "/acceld");
}

std::string DefaultStateDir() {
  // systemd sets it for a unit with StateDirectory=.
  if (std::string unit = Environment("STATE_DIRECTORY"); !unit.empty())
    return unit.substr(0, unit.find(':'));
  return UserFolder("XDG_STATE_HOME", ".local/state");
}

void Define(CLI::App& app, Config& config, Text& text) {
  const auto list = [&](const char* name, std::vector<std::string>& values, const char* help) {
    app.add_option(name, values, help)->delimiter(',')->allow_extra_args(false);
  };
  const auto count = [&](const char* name, uint32_t& value, const char* help) {
    app.add_option(name, value, help)->check(CLI::Range(1U, UINT32_MAX));
  };
  core::Settings& settings = config.settings;
  app.option_defaults()->always_capture_default();
  app.set_version_flag("--version", absl::StrCat("acceld ", kVersion, " (", kAcceldCommit, ")"));
  list("--listen", config.listen, "Addresses for clients: HOST:PORT or unix:PATH");
  app.add_flag("--allow_insecure_remote", config.allow_insecure_remote,
               "Listen beyond loopback without TLS and authentication");
  app.add_option("--metrics_listen", text.metrics_listen,
                 "Address of the status page, /metrics, /healthz and /readyz, or none");
  list("--metrics_hosts", config.metrics_hosts, "More DNS names by which that address is reached");
  app.add_option("--attach_listen", text.attach_listen,
                 "Address at which browsers and Metal agents attach their devices, or none");
  app.add_option("--attach_timeout", text.attach_timeout,
                 "How long such an agent may be silent before its devices count as lost");
  app.add_option("--attach_token_lifetime", text.attach_token_lifetime,
                 "How long a link from `accelctl attach` lasts");
  app.add_option("--browser", config.browser,
                 "The Chromium that --backends=webgpu starts; by default the one on PATH");
  list("--peers", config.peers, "The daemons that clients may send buffers to: tls:HOST:PORT");
  list("--backends", text.backends,
       "Backends to use; by default all but dummy, webgpu and webcodecs");
  list("--backend_option", text.backend_options, "BACKEND.KEY=VALUE, such as dummy.capacity=1GiB");
  list("--budget", config.budgets.hard,
       "Hard limits: cuda=50%, cuda:0=8GiB, heap:host=16GB, session=1GiB");
  list("--soft_budget", config.budgets.soft,
       "Soft limits, likewise; by default 80% of each hard limit");
  app.add_option("--cache_dir", settings.cache_dir, "Where compiled programs and uploads are kept");
  app.add_option("--cache_size", text.cache_size, "The most that programs may take; 0 keeps none");
  app.add_option("--upload_cache_size", text.upload_cache_size,
                 "The same for uploads that clients ask to have kept");
  app.add_option("--spare_workers", settings.spare_workers,
                 "The least number of workers kept ready for each device in use; 0 for none")
      ->check(CLI::Range(0U, 64U));
  app.add_option("--native_graphs", settings.native_graphs,
                 "Whether graphs run as the driver's own; if false, node by node");
  app.add_option("--test_devices", config.probe.test_devices,
                 "Whether to run a tiny kernel on each device before serving it");
  app.add_option("--default_lease", text.default_lease,
                 "How long a session outlasts its client's stream and calls");
  app.add_option("--max_lease", text.max_lease, "The longest lease that a client may ask for");
  app.add_option("--state_dir", settings.state_dir, "Where parked sessions are kept");
  app.add_option("--max_parked_time", text.max_parked_time,
                 "How long a parked session is kept; 0 parks none");
  app.add_option("--max_parked_size", text.max_parked_size,
                 "The most that a tenant's parked sessions may take on disk");
  app.add_option("--swap", settings.swap,
                 "Whether idle sessions' buffers move to the host when a device's memory is short");
  app.add_option("--max_hold", text.max_hold,
                 "How long a benchmark may have a device to itself; 0 for never");
  count("--max_sessions", settings.max_sessions, "Open sessions at once");
  count("--max_queued_commands", settings.max_queued_commands, "Unfinished commands in a session");
  app.add_option("--max_queued_bytes", text.max_queued_bytes, "Their size");
  app.add_option("--max_kernel_time", text.max_kernel_time, "How long one operation may run");
  app.add_option("--max_compile_time", text.max_compile_time, "How long one program may compile");
  app.add_option("--quarantine_after", text.quarantine_after,
                 "How long a worker may take to die before its device is taken out of use");
  app.add_option("--drain_timeout", text.drain_timeout,
                 "How long parking waits for an operation to end");
  app.add_option("--sandbox", text.sandbox,
                 "For workers; strict refuses to start if a part is missing")
      ->check(CLI::IsMember({"on", "strict", "off"}));
  list("--sandbox_paths", config.probe.readable_paths,
       "More files and folders that workers may read");
  app.add_option("--torch", config.probe.torch,
                 "The Python environment whose PyTorch workers use; auto looks on PATH; or off");
  app.add_option("--max_worker_memory", text.max_worker_memory,
                 "What a worker and its compiler may take beside its buffers");
  app.add_option("--config", config.file_path, "A YAML file: tenants, TLS and any of these flags");
  app.add_flag("--check_config", config.check_only, "Check the flags and that file, and exit");
  app.add_option("--watch_config", text.watch_config,
                 "How often to reload that file if it has changed; 0 for only on SIGHUP");
  app.add_option("--worker", settings.worker_program, "The acceld-worker program");
  app.add_option("--lifeline_fd", config.lifeline_fd, "Stop when this descriptor reaches its end");
  app.add_option("--log_format", text.log_format, "By default journal under systemd, or else text")
      ->check(CLI::IsMember({"auto", "text", "json", "journal"}));
  app.add_flag("--quiet", config.quiet, "Log only warnings and errors");
  app.add_flag("--verbose", config.verbose, "Also log what workers print");
}

absl::StatusOr<v1::BackendKind> ParseBackend(std::string_view flag, std::string_view name) {
  if (const auto kind = ParseName<v1::BackendKind>(name)) return *kind;
  std::vector<int> kinds(v1::BackendKind_MAX);
  std::iota(kinds.begin(), kinds.end(), 1);
  return InvalidArgument(flag, ": there is no backend \"", name, "\"; the kinds are ",
                         JoinNames<v1::BackendKind>(kinds));
}

absl::Status ReadBackends(const Text& text, worker::ProbeOptions& probe) {
  std::vector<v1::BackendKind> named;
  for (const std::string& name : text.backends) {
    ASSIGN_OR_RETURN(named.emplace_back(), ParseBackend("--backends", name));
  }
  if (!named.empty()) probe.backends = std::move(named);
  for (const std::string& option : text.backend_options) {
    const size_t dot = option.find('.');
    const size_t equals = option.find('=');
    if (equals == std::string::npos || dot > equals) {
      return InvalidArgument("--backend_option: \"", option, "\" is not BACKEND.KEY=VALUE");
    }
    ASSIGN_OR_RETURN(const v1::BackendKind kind,
                     ParseBackend("--backend_option", option.substr(0, dot)));
    probe.backend_options[kind][option.substr(dot + 1, equals - dot - 1)] =
        option.substr(equals + 1);
  }
  return absl::OkStatus();
}

absl::Status ReadSize(std::string_view flag, const std::string& text, uint64_t& value) {
  const auto size = ParseSize(text);
  value = size.value_or(0);
  return WithContext(size.status(), flag);
}

absl::Status ReadNonzeroSize(std::string_view flag, const std::string& text, uint64_t& value) {
  RETURN_IF_ERROR(ReadSize(flag, text, value));
  return value > 0 ? absl::OkStatus() : InvalidArgument(flag, ": it must be positive");
}

absl::Status ReadPeriod(std::string_view flag, const std::string& text, absl::Duration& value,
                        bool may_be_zero = false) {
  const auto period = ParseDuration(text);
  value = period.value_or(absl::ZeroDuration());
  if (period.ok() && value == absl::ZeroDuration() && !may_be_zero)
    return InvalidArgument(flag, ": it must be positive");
  return WithContext(period.status(), flag);
}

absl::Status CheckAddresses(const Config& config, const ConfigFile& file) {
  const bool secured =
      file.tls && !file.tenant_config.tenants.empty() && file.tenant_config.anonymous.empty();
  if (config.listen.empty()) return InvalidArgument("--listen: it needs an address");
  for (const std::string& address : config.listen) {
    RETURN_IF_ERROR(WithContext(
        CheckListenAddress(address, secured || config.allow_insecure_remote), "--listen"));
  }
  return absl::OkStatus();
}

// Where other hosts get in without credentials, it would be pointless to refuse this one's users.
std::optional<uid_t> OwnerOf(const Config& config) {
  const auto is_local = [](const std::string& address) {
    return CheckListenAddress(address, /*allow_remote=*/false).ok();
  };
  return std::ranges::all_of(config.listen, is_local) ? std::optional(geteuid()) : std::nullopt;
}

absl::Status CheckPeers(const Config& config) {
  const bool secured = AsksForTls(absl::StrJoin(config.peers, ","));
  for (const std::string& peer : config.peers) {
    ASSIGN_OR_RETURN(const HostPort address, ParseHostPort(absl::StripPrefix(peer, "tls:")));
    if (!secured && !config.allow_insecure_remote && !IsLoopback(address.host)) {
      return InvalidArgument("buffers would cross the network in the open; write tls:", peer,
                             ", or pass --allow_insecure_remote");
    }
  }
  return absl::OkStatus();
}

log::Format LogFormatOf(std::string_view name) {
  if (name == "auto") return log::UsualFormat();
  if (name == "json") return log::Format::kJson;
  return name == "journal" ? log::Format::kJournal : log::Format::kText;
}

absl::Status ReadSandbox(const Text& text, Config& config) {
  worker::ProbeOptions& probe = config.probe;
  probe.sandbox = text.sandbox != "off";
  config.strict_sandbox = text.sandbox == "strict";
  for (const std::string& path : probe.readable_paths) {
    if (access(path.c_str(), F_OK) != 0)
      return InvalidArgument("--sandbox_paths: there is no ", path);
  }
  if (probe.torch != "auto" && probe.torch != "off" && access(probe.torch.c_str(), F_OK) != 0)
    return InvalidArgument("--torch: there is no ", probe.torch);
  probe.private_paths = {config.file_path, config.settings.cache_dir, config.settings.state_dir,
                         config.file.tls_key_path};
  std::erase(probe.private_paths, "");
  return ReadNonzeroSize("--max_worker_memory", text.max_worker_memory,
                         config.settings.max_worker_memory);
}

absl::Status ReadAttach(const Text& text, Config& config) {
  RETURN_IF_ERROR(ReadPeriod("--attach_timeout", text.attach_timeout, config.attach_timeout));
  RETURN_IF_ERROR(ReadPeriod("--attach_token_lifetime", text.attach_token_lifetime,
                             config.attach_token_lifetime));
  if (text.attach_listen == "none") return absl::OkStatus();
  const auto address = ParseHostPort(text.attach_listen);
  RETURN_IF_ERROR(WithContext(address.status(), "--attach_listen"));
  config.attach_listen = *address;
  if (config.file.tls || IsLoopback(address->host)) return absl::OkStatus();
  return InvalidArgument(
      "--attach_listen: beyond loopback it needs TLS; give --config a file with tls, as `accelctl "
      "init` writes one");
}

// An error begins with its flag.
absl::Status ReadText(const Text& text, Config& config) {
  core::Settings& settings = config.settings;
  core::SessionLimits& limits = settings.session_limits;
  RETURN_IF_ERROR(ReadBackends(text, config.probe));
  RETURN_IF_ERROR(ReadSize("--cache_size", text.cache_size, settings.cache_bytes));
  RETURN_IF_ERROR(
      ReadSize("--upload_cache_size", text.upload_cache_size, settings.upload_cache_bytes));
  RETURN_IF_ERROR(
      ReadNonzeroSize("--max_queued_bytes", text.max_queued_bytes, limits.max_queued_bytes));
  RETURN_IF_ERROR(ReadSandbox(text, config));
  RETURN_IF_ERROR(ReadAttach(text, config));
  RETURN_IF_ERROR(ReadPeriod("--default_lease", text.default_lease, settings.default_lease));
  RETURN_IF_ERROR(ReadPeriod("--max_lease", text.max_lease, settings.max_lease));
  RETURN_IF_ERROR(ReadPeriod("--max_parked_time", text.max_parked_time, settings.max_parked_time,
                             /*may_be_zero=*/true));
  RETURN_IF_ERROR(ReadSize("--max_parked_size", text.max_parked_size, settings.max_parked_bytes));
  RETURN_IF_ERROR(ReadPeriod("--max_kernel_time", text.max_kernel_time, limits.max_kernel_time));
  RETURN_IF_ERROR(ReadPeriod("--max_compile_time", text.max_compile_time, limits.max_compile_time));
  RETURN_IF_ERROR(
      ReadPeriod("--quarantine_after", text.quarantine_after, settings.quarantine_after));
  RETURN_IF_ERROR(
      ReadPeriod("--max_hold", text.max_hold, settings.max_exclusive_lease, /*may_be_zero=*/true));
  RETURN_IF_ERROR(ReadPeriod("--drain_timeout", text.drain_timeout, settings.drain_timeout,
                             /*may_be_zero=*/true));

  RETURN_IF_ERROR(
      ReadPeriod("--watch_config", text.watch_config, config.watch_config, /*may_be_zero=*/true));
  RETURN_IF_ERROR(WithContext(CheckPeers(config), "--peers"));
  config.log_format = LogFormatOf(text.log_format);

  config.probe.program = settings.worker_program;
  // A daemon may be running, whose sessions need the devices.
  if (config.check_only) config.probe.test_devices = false;
  if (text.metrics_listen != "none") {
    const auto address = ParseHostPort(text.metrics_listen);
    RETURN_IF_ERROR(WithContext(address.status(), "--metrics_listen"));
    config.metrics_listen = *address;
  }
  return CheckAddresses(config, config.file);
}

// Null for a flag that only the command line may have.
CLI::Option* OptionFor(CLI::App& app, const std::string& key) {
  constexpr auto kOwn =
      std::to_array<std::string_view>({"config", "check_config", "help", "version", "lifeline_fd"});
  return std::ranges::count(kOwn, key) > 0 ? nullptr : app.get_option_no_throw("--" + key);
}

absl::Status NoSuchKey(const ConfigFile::Flag& flag) {
  return InvalidArgument(
      flag.place,
      ": there is no such key; there are tenants, anonymous, tls, and the flags of --help");
}

// Gives the options that the command line left out the file's values. Returns those that it gave.
absl::StatusOr<std::vector<ConfigFile::Flag>> Merge(CLI::App& app, const ConfigFile& file) {
  std::vector<ConfigFile::Flag> taken;
  for (const ConfigFile::Flag& flag : file.flags) {
    CLI::Option* option = OptionFor(app, flag.name);
    if (option == nullptr) return NoSuchKey(flag);
    if (option->count() > 0) continue;
    try {
      option->add_result(flag.values)->run_callback();
    } catch (const CLI::Error& error) {
      return InvalidArgument(flag.place, ": ", PrintableLine(error.what(), 200));
    }
    taken.push_back(flag);
  }
  return taken;
}

}  // namespace

absl::Status Config::Locate(const absl::Status& error) const {
  for (const ConfigFile::Flag& flag : flags_from_file) {
    std::string_view message = error.message();
    // The second form is a budget's: soft budget "cuda=1GB": ...
    if (absl::ConsumePrefix(&message, absl::StrCat("--", flag.name, ": ")) ||
        (message.starts_with(absl::StrReplaceAll(flag.name, {{"_", " "}}) + " \""))) {
      return InvalidArgument(flag.place, ": ", message);
    }
  }
  return error;
}

absl::StatusOr<ConfigFile> Reread(const Config& running) {
  ASSIGN_OR_RETURN(ConfigFile file, ReadConfigFile(running.file_path));
  Config scratch;
  Text text;
  CLI::App app;
  Define(app, scratch, text);
  RETURN_IF_ERROR(Merge(app, file).status());
  const auto shape = [](const ConfigFile& each) {
    return std::tuple(each.tenant_config.tenants.empty(), each.tls.has_value(),
                      each.tls && each.tls->client_ca.empty());
  };
  if (shape(file) != shape(running.file)) {
    return InvalidArgument(running.file_path,
                           ": turning tenants, tls or client_ca on or off needs a restart");
  }
  RETURN_IF_ERROR(CheckAddresses(running, file));
  file.tenant_config.owner = running.file.tenant_config.owner;
  return file;
}

absl::StatusOr<Config> ParseFlags(int argc, const char* const* argv,
                                  const std::vector<std::string>& inherited) {
  Config config;
  if (inherited.empty()) config.listen = {std::string(kDefaultAddress), DefaultSocket()};
  config.settings.worker_program = NeighbourProgram("acceld-worker");
  config.settings.cache_dir = UserFolder("XDG_CACHE_HOME", ".cache");
  config.settings.state_dir = DefaultStateDir();
  Text text;
  CLI::App app("Lends this machine's accelerators to clients over gRPC.", "acceld");
  Define(app, config, text);
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    // NOLINTNEXTLINE(concurrency-mt-unsafe): no thread exists yet.
    std::exit(app.exit(error) == 0 ? 0 : 2);
  }
  if (!config.file_path.empty()) {
    ASSIGN_OR_RETURN(config.file, ReadConfigFile(config.file_path));
  }
  ASSIGN_OR_RETURN(config.flags_from_file, Merge(app, config.file));
  for (const std::string& address : inherited) {
    if (std::ranges::count(config.listen, address) == 0) config.listen.push_back(address);
  }
  RETURN_IF_ERROR(config.Locate(ReadText(text, config)));
  config.settings.state_dir_is_default =
      app.count("--state_dir") == 0 && Environment("STATE_DIRECTORY").empty();
  config.file.tenant_config.owner = OwnerOf(config);
  return config;
}

}  // namespace acceld::config

// acceld: puts the parts together, and runs until it is told to stop.
#include <poll.h>
#include <sys/resource.h>
#include <sys/signalfd.h>

#include <array>
#include <csignal>
#include <iostream>

#include "absl/log/globals.h"
#include "absl/log/initialize.h"
#include "absl/log/log.h"
#include "absl/strings/str_join.h"
#include "base/clock.h"
#include "base/errors.h"
#include "base/file.h"
#include "base/names.h"
#include "base/status_macros.h"
#include "server/config/flags.h"
#include "server/metrics/http.h"
#include "server/metrics/metrics.h"
#include "server/rpc/server.h"

namespace acceld {
namespace {

// Before any thread starts, so that all inherit the mask.
Fd CatchSignals() {
  (void)std::signal(SIGPIPE, SIG_IGN);
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, SIGINT);
  sigaddset(&signals, SIGTERM);
  sigaddset(&signals, SIGHUP);
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
  return Fd(signalfd(-1, &signals, SFD_CLOEXEC));
}

// Each worker takes several descriptors.
void RaiseDescriptorLimit() {
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  limit.rlim_cur = limit.rlim_max;
  setrlimit(RLIMIT_NOFILE, &limit);
}

void LogCatalog(const core::Catalog& catalog) {
  for (const core::CatalogDevice& device : catalog.devices()) {
    LOG(INFO) << device.info.name() << ": " << device.info.model() << ", "
              << FormatSize(device.info.heaps(0).size_bytes());
  }
  for (const v1::Backend& backend : catalog.backends()) {
    LOG_IF(INFO, !backend.available() && !backend.reason().starts_with("not "))
        << NameOf(backend.kind()) << " is unavailable: " << backend.reason();
  }
  for (const std::string& gap : catalog.sandbox_gaps()) LOG(WARNING) << "sandbox: " << gap;
  LOG_IF(WARNING, catalog.devices().empty()) << "there are no devices to serve";
}

metrics::Health HealthOf(const core::Core& core) {
  metrics::Health health{.ready = core.ready()};
  const v1::ServerInfo info = core.Describe();
  for (const std::string& device : info.quarantined_devices())
    absl::StrAppend(&health.trouble, device, " is quarantined\n");
  return health;
}

// The next signal, or 0 at the timeout. The end of the lifeline counts as SIGINT.
uint32_t AwaitSignal(const config::Config& config, const Fd& signals, int timeout_millis) {
  std::array<pollfd, 2> watched = {{{signals.get(), POLLIN}, {config.lifeline_fd, 0}}};
  if (poll(watched.data(), watched.size(), timeout_millis) <= 0) return 0;
  signalfd_siginfo signal{.ssi_signo = SIGINT};
  if (watched[1].revents == 0 && read(signals.get(), &signal, sizeof(signal)) < 0) return 0;
  return signal.ssi_signo;
}

void Reload(const config::Config& config, core::Core& core, rpc::Server& server) {
  const auto file =
      config.file_path.empty() ? InvalidArgument("there is no --config") : config::Reread(config);
  if (!file.ok()) {
    LOG(ERROR) << "not reloaded: " << file.status().message();
    return;
  }
  if (const auto& tls = file->tls) server.ReplaceTls(*tls);
  core.Reload(file->roster);
  LOG_IF(WARNING, file->flags != config.file.flags)
      << "keys other than tenants, anonymous and tls take a restart";
  LOG(INFO) << "reloaded " << config.file_path;
}

// Returns when the sessions have closed or fallen silent, the time is up, or another signal comes.
void Drain(const config::Config& config, const Fd& signals, core::Core& core) {
  // Time for a client to fetch the results of work that has just ended.
  constexpr absl::Duration kSilence = absl::Seconds(5);
  LOG(INFO) << "draining";
  core.Drain();
  const absl::Time deadline = MonotonicNow() + config.drain_timeout;
  absl::Time active_at = MonotonicNow();
  std::optional<uint64_t> activity;
  while (core.HasSessions() && MonotonicNow() < std::min(deadline, active_at + kSilence)) {
    const uint32_t signal = AwaitSignal(config, signals, 50);
    if (signal == SIGINT || signal == SIGTERM) return;
    const auto before = std::exchange(activity, core.Activity());
    if (!activity || activity != before) active_at = MonotonicNow();
  }
}

absl::Status Run(const config::Config& config, const Fd& signals) {
  ASSIGN_OR_RETURN(const auto probes, worker::ProbeBackends(config.probe));
  core::Catalog catalog(probes);
  auto budgets = core::Budgets::Create(catalog, config.budgets);
  if (!budgets.ok()) return config.Locate(budgets.status());
  if (config.strict_sandbox && !catalog.sandbox_gaps().empty()) {
    return Unavailable("the sandbox is strict, and ",
                       absl::StrJoin(catalog.sandbox_gaps(), "; also, "));
  }
  if (config.check_only) {
    std::cout << "the configuration is valid\n";
    return absl::OkStatus();
  }
  for (const std::string& address : config.listen) RETURN_IF_ERROR(config::CheckVacant(address));
  LogCatalog(catalog);
  const auto metrics = metrics::Metrics::Create();
  core::Core core(config.settings, std::move(catalog), *std::move(budgets), config.file.roster,
                  *metrics);

  std::unique_ptr<metrics::HttpServer> http;
  std::string metrics_address = "none";
  if (const auto& address = config.metrics_listen) {
    ASSIGN_OR_RETURN(http, metrics::HttpServer::Start(
                               address->host, address->port, [&] { return metrics->Render(core); },
                               [&] { return HealthOf(core); }));
    metrics_address = absl::StrCat(address->host, ":", http->port());
  }
  ASSIGN_OR_RETURN(const auto server,
                   rpc::Server::Start(
                       core, {config.listen, config.file.tls, !config.file.roster.tenants.empty()},
                       std::bind_front(&metrics::Metrics::CallEnded, metrics.get())));
  // Scripts read this line to learn that the daemon is up, and which ports it got.
  std::cout << "acceld ready: listen=" << absl::StrJoin(server->addresses(), ",")
            << " metrics=" << metrics_address << '\n'
            << std::flush;

  uint32_t signal = 0;
  while (signal != SIGINT && signal != SIGTERM) {
    signal = AwaitSignal(config, signals, -1);
    if (signal == SIGHUP) Reload(config, core, *server);
  }
  if (signal == SIGTERM) Drain(config, signals, core);
  LOG(INFO) << "stopping";
  core.Stop();
  return absl::OkStatus();
}

}  // namespace
}  // namespace acceld

int main(int argc, char** argv) {
  acceld::rpc::TuneProcess();
  acceld::RaiseDescriptorLimit();
  const acceld::Fd signals = acceld::CatchSignals();
  absl::InitializeLog();
  absl::SetStderrThreshold(absl::LogSeverityAtLeast::kInfo);
  const auto config = acceld::config::ParseFlags(argc, argv);
  if (config.ok() && config->quiet) absl::SetStderrThreshold(absl::LogSeverityAtLeast::kWarning);
  if (config.ok() && config->verbose) absl::SetVLogLevel("link", 1);
  const absl::Status status = config.ok() ? acceld::Run(*config, signals) : config.status();
  if (status.ok()) return 0;
  std::cerr << "acceld: " << status.message() << '\n';
  return absl::IsInvalidArgument(status) ? 2 : 1;
}

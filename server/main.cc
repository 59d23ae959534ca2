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
Fd CatchStopSignals() {
  (void)std::signal(SIGPIPE, SIG_IGN);
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, SIGINT);
  sigaddset(&signals, SIGTERM);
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
  LOG_IF(WARNING, catalog.devices().empty()) << "there are no devices to serve";
}

absl::Status Run(const config::Config& config, const Fd& stop_signals) {
  ASSIGN_OR_RETURN(const auto probes, worker::ProbeBackends(config.probe));
  core::Catalog catalog(probes);
  ASSIGN_OR_RETURN(core::Budgets budgets, core::Budgets::Create(catalog, config.budgets));
  LogCatalog(catalog);
  const auto metrics = metrics::Metrics::Create();
  core::Core core(config.settings, std::move(catalog), std::move(budgets), *metrics);

  std::unique_ptr<metrics::HttpServer> http;
  std::string metrics_address = "none";
  if (const auto& address = config.metrics_listen) {
    ASSIGN_OR_RETURN(http, metrics::HttpServer::Start(
                               address->host, address->port, [&] { return metrics->Render(core); },
                               [&] { return !core.stopping(); }));
    metrics_address = absl::StrCat(address->host, ":", http->port());
  }
  ASSIGN_OR_RETURN(
      const auto server,
      rpc::Server::Start(core, config.listen,
                         std::bind_front(&metrics::Metrics::CallEnded, metrics.get())));
  // Scripts read this line to learn that the daemon is up, and which ports it got.
  std::cout << "acceld ready: listen=" << absl::StrJoin(server->addresses(), ",")
            << " metrics=" << metrics_address << '\n'
            << std::flush;

  std::array<pollfd, 2> stop = {{{stop_signals.get(), POLLIN}, {config.lifeline_fd, 0}}};
  while (poll(stop.data(), stop.size(), -1) <= 0) {
  }
  LOG(INFO) << "stopping";
  core.Stop();
  return absl::OkStatus();
}

}  // namespace
}  // namespace acceld

int main(int argc, char** argv) {
  acceld::rpc::TuneProcess();
  acceld::RaiseDescriptorLimit();
  const acceld::Fd stop_signals = acceld::CatchStopSignals();
  absl::InitializeLog();
  absl::SetStderrThreshold(absl::LogSeverityAtLeast::kInfo);
  const auto config = acceld::config::ParseFlags(argc, argv);
  if (config.ok() && config->quiet) absl::SetStderrThreshold(absl::LogSeverityAtLeast::kWarning);
  if (config.ok() && config->verbose) absl::SetVLogLevel("link", 1);
  const absl::Status status = config.ok() ? acceld::Run(*config, stop_signals) : config.status();
  if (status.ok()) return 0;
  std::cerr << "acceld: " << status.message() << '\n';
  return absl::IsInvalidArgument(status) ? 2 : 1;
}

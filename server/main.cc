// acceld: puts the parts together, and runs until it is told to stop.
#include <sys/resource.h>

#include <functional>
#include <iostream>
#include <memory>
#include <string>
#include <utility>

#include "absl/base/log_severity.h"
#include "absl/log/globals.h"
#include "absl/log/initialize.h"
#include "absl/log/log.h"
#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "acceld/v1/session.pb.h"
#include "base/os/file.h"
#include "base/status_macros.h"
#include "server/attach/gateway.h"
#include "server/config/address.h"
#include "server/config/flags.h"
#include "server/core/accounting/budgets.h"
#include "server/core/catalog/catalog.h"
#include "server/core/core.h"
#include "server/device_search.h"
#include "server/lifecycle.h"
#include "server/log/log.h"
#include "server/metrics/http.h"
#include "server/metrics/metrics.h"
#include "server/metrics/status_page.h"
#include "server/protocol/scratch.h"
#include "server/rpc/server.h"
#include "server/supervisor.h"

namespace acceld {
namespace {

// Each worker takes several descriptors.
void RaiseDescriptorLimit() {
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  limit.rlim_cur = limit.rlim_max;
  setrlimit(RLIMIT_NOFILE, &limit);
}

metrics::Health HealthOf(const core::Core& core) {
  metrics::Health health{.ready = core.ready()};
  const v1::ServerInfo info = core.Describe();
  for (const std::string& device : info.quarantined_devices())
    absl::StrAppend(&health.trouble, device, " is quarantined\n");
  return health;
}

absl::Status Run(const config::Config& config, const Fd& signals, Supervisor& supervisor) {
  ASSIGN_OR_RETURN(core::Catalog catalog, FindDevices(config));
  auto budgets = core::Budgets::Create(catalog, config.budgets);
  if (!budgets.ok()) return config.Locate(budgets.status());
  if (config.check_only) {
    std::cout << "the configuration is valid\n";
    return absl::OkStatus();
  }
  rpc::Endpoints endpoints{.addresses = config.listen,
                           .tls = config.file.tls,
                           .for_all_users = !config.file.tenant_config.tenants.empty(),
                           .inherited = supervisor.TakeSockets(),
                           .peers = absl::StrJoin(config.peers, ",")};
  for (const std::string& address : config.listen) {
    if (!endpoints.inherited.contains(address)) RETURN_IF_ERROR(config::CheckVacant(address));
  }
  LogCatalog(catalog);
  worker::RemoveAbandonedScratch();
  const auto metrics = metrics::Metrics::Create(config.probe);
  core::Core core(config.settings, std::move(catalog), *std::move(budgets),
                  config.file.tenant_config, *metrics);

  ASSIGN_OR_RETURN(const auto gateway, attach::Gateway::Start(config, core));
  LOG_IF(WARNING, core.catalog()->devices().empty() && !config.attach_listen)
      << "there are no devices to serve";
  endpoints.attach = std::bind_front(&attach::Gateway::CreateToken, gateway.get());

  std::unique_ptr<metrics::HttpServer> http;
  std::string metrics_address = "none";
  if (const auto& address = config.metrics_listen) {
    const metrics::Pages pages{.metrics = [&] { return metrics->Render(core); },
                               .status = std::bind_front(metrics::StatusPage, std::cref(core)),
                               .health = [&] { return HealthOf(core); }};
    ASSIGN_OR_RETURN(http, metrics::HttpServer::Start(address->host, address->port,
                                                      config.metrics_hosts, pages));
    metrics_address = absl::StrCat(address->host, ":", http->port());
  }
  ASSIGN_OR_RETURN(
      const auto server,
      rpc::Server::Start(core, std::move(endpoints),
                         std::bind_front(&metrics::Metrics::CallEnded, metrics.get())));
  // Scripts read this line to learn that the daemon is up, and which ports it got.
  std::cout << "acceld ready: listen=" << absl::StrJoin(server->addresses(), ",")
            << " metrics=" << metrics_address << '\n'
            << std::flush;

  ServeUntilStopped(config, signals, supervisor, core, *server, *gateway);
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
  acceld::Supervisor supervisor;
  const auto config = acceld::config::ParseFlags(argc, argv, supervisor.addresses());
  if (config.ok()) {
    acceld::log::Start(config->log_format,
                       config->quiet ? absl::LogSeverity::kWarning : absl::LogSeverity::kInfo);
    if (config->verbose) absl::SetVLogLevel("worker_process", 1);
  }
  const absl::Status status =
      config.ok() ? acceld::Run(*config, signals, supervisor) : config.status();
  if (status.ok()) return 0;
  if (config.ok() && config->log_format != acceld::log::Format::kText) {
    LOG(ERROR) << status.message();
  } else {
    std::cerr << "acceld: " << status.message() << '\n';
  }
  return absl::IsInvalidArgument(status) ? 2 : 1;
}

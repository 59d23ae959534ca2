#include "server/metrics/metrics.h"

#include <prometheus/counter.h>
#include <prometheus/gauge.h>
#include <prometheus/histogram.h>
#include <prometheus/registry.h>
#include <prometheus/text_serializer.h>

#include "absl/container/flat_hash_map.h"
#include "absl/synchronization/mutex.h"
#include "base/errors.h"
#include "base/names.h"
#include "base/version.h"

namespace acceld::metrics {
namespace {

using prometheus::Counter;
using prometheus::Family;
using prometheus::Gauge;
using prometheus::Histogram;
using prometheus::Labels;
using prometheus::Registry;

Labels DeviceLabels(const v1::Device& device) {
  return {{"backend", NameOf(device.backend())}, {"device", device.name()}};
}

Histogram::BucketBoundaries LatencyBuckets() {
  return {25e-6, 100e-6, 250e-6, 1e-3, 2.5e-3, 0.01, 0.025, 0.1, 0.25, 1, 2.5, 10, 60};
}

Family<Gauge>& AddGauge(Registry& registry, const std::string& name, const std::string& help) {
  return prometheus::BuildGauge().Name("acceld_" + name).Help(help).Register(registry);
}

void Set(Family<Gauge>& family, const Labels& labels, uint64_t value) {
  family.Add(labels).Set(static_cast<double>(value));
}

void ReadDevices(const core::Core& core, const v1::ListSessionsResponse& listing,
                 Registry& registry) {
  auto& used = AddGauge(registry, "memory_used_bytes", "Bytes in clients' live buffers.");
  auto& limit =
      AddGauge(registry, "memory_limit_bytes", "The least hard limit on a device's memory.");
  auto& buffers = AddGauge(registry, "buffers", "Clients' live buffers.");
  auto& workers = AddGauge(registry, "workers", "Running worker processes.");
  auto& spares =
      AddGauge(registry, "spare_workers", "Workers that are ready and wait for a session.");
  auto& padding =
      AddGauge(registry, "pool_padding_bytes", "What live buffers occupy beyond their sizes.");
  auto& reserved = AddGauge(registry, "pool_reserved_bytes",
                            "Bytes taken from the driver for buffers, idle ones included.");
  auto& quarantined =
      AddGauge(registry, "device_quarantined", "1 while a worker on the device will not die.");
  v1::ServerInfo server = core.Describe();
  for (const core::CatalogDevice& device : core.catalog().devices()) {
    uint64_t bytes = 0;
    uint64_t count = 0;
    uint64_t running = 0;
    uint64_t padding_bytes = 0;
    uint64_t reserved_bytes = 0;
    for (const v1::SessionInfo& session : listing.sessions()) {
      for (const v1::SessionInfo::OpenDevice& open : session.devices()) {
        if (open.name() != device.info.name() || open.has_lost()) continue;
        bytes += open.buffer_bytes();
        count += open.buffer_count();
        ++running;
        padding_bytes += open.pool().padding_bytes();
        reserved_bytes += open.pool().reserved_bytes();
      }
    }
    const Labels labels = DeviceLabels(device.info);
    Set(used, labels, bytes);
    Set(limit, labels, core.budgets().LimitOf(device.info));
    Set(buffers, labels, count);
    Set(workers, labels, running);
    Set(spares, labels, (*server.mutable_spare_workers())[device.info.name()]);
    Set(padding, labels, padding_bytes);
    Set(reserved, labels, reserved_bytes);
    Set(quarantined, labels, core.quarantine().Holds(device.info) ? 1 : 0);
  }
  uint64_t queued = 0;
  for (const v1::SessionInfo& session : listing.sessions()) queued += session.queued_commands();
  Set(AddGauge(registry, "sessions", "Open sessions."), {}, listing.sessions_size());
  Set(AddGauge(registry, "queued_commands", "Commands accepted that have not ended."), {}, queued);
}

void ReadTenants(const core::Core& core, const v1::ListSessionsResponse& listing,
                 Registry& registry) {
  auto& sessions = AddGauge(registry, "tenant_sessions", "A tenant's open sessions.");
  auto& used = AddGauge(registry, "tenant_memory_used_bytes", "Bytes in a tenant's live buffers.");
  std::map<std::string, Labels> devices;
  for (const core::CatalogDevice& device : core.catalog().devices())
    devices[device.info.name()] = DeviceLabels(device.info);
  const auto used_by = [&](const std::string& tenant, const std::string& device) -> Gauge& {
    Labels labels = devices.at(device);
    labels["tenant"] = tenant;
    return used.Add(labels);
  };
  // Each series is there at 0 too, so that it does not come and go.
  for (const auto& tenant : core.tenants().List()) {
    sessions.Add({{"tenant", tenant->name()}});
    for (const auto& [device, labels] : devices) used_by(tenant->name(), device);
  }
  for (const v1::SessionInfo& session : listing.sessions()) {
    sessions.Add({{"tenant", session.tenant()}}).Increment();
    for (const v1::SessionInfo::OpenDevice& open : session.devices()) {
      used_by(session.tenant(), open.name()).Increment(static_cast<double>(open.buffer_bytes()));
    }
  }
}

void ReadBudgets(const core::Core& core, Registry& registry) {
  auto& used =
      AddGauge(registry, "budget_used_bytes", "Bytes charged to a budget, overhead included.");
  auto& limit = AddGauge(registry, "budget_limit_bytes", "A budget's hard limit.");
  auto& pooled = AddGauge(registry, "budget_pooled_bytes",
                          "Bytes that spare workers and idle pools hold of a budget.");
  const v1::ListBudgetsResponse listing = core.ListBudgets();
  for (const v1::Budget& budget : listing.budgets()) {
    if (budget.scope() == v1::Budget::SCOPE_SESSION) continue;
    const Labels labels = {{"scope", NameOf(budget.scope())}, {"budget", budget.name()}};
    Set(used, labels, budget.used_bytes());
    Set(pooled, labels, budget.pooled_bytes());
    if (budget.has_hard_limit_bytes()) Set(limit, labels, budget.hard_limit_bytes());
  }
}

// Finds a series by a short key. A family's own search, by labels, takes as long as a launch.
template <typename Series>
class SeriesCache {
 public:
  template <typename Adder>
  Series& Find(std::string_view key, Adder add) {
    const absl::MutexLock lock(mutex_);
    const auto known = series_.find(key);
    return *(known != series_.end() ? known->second : series_[key] = &add());
  }

 private:
  absl::Mutex mutex_;
  absl::flat_hash_map<std::string, Series*> series_ ABSL_GUARDED_BY(mutex_);
};

class PrometheusMetrics final : public Metrics {
 public:
  void CommandsReceived(std::string_view command, uint64_t count) override {
    const auto add = [&]() -> Counter& {
      return commands_.Add({{"command", std::string(command)}});
    };
    command_series_.Find(command, add).Increment(static_cast<double>(count));
  }

  void CommandFailed(const absl::Status& error) override { CountError("command", error); }

  void OperationEnded(const v1::Device& device, absl::Duration latency) override {
    const auto add = [&]() -> Histogram& {
      return operation_latency_.Add(DeviceLabels(device), LatencyBuckets());
    };
    latency_series_.Find(device.name(), add).Observe(absl::ToDoubleSeconds(latency));
  }

  void BytesMoved(const v1::Device& device, bool upload, uint64_t bytes) override {
    Labels labels = DeviceLabels(device);
    labels["direction"] = upload ? "upload" : "download";
    transfers_.Add(labels).Increment(static_cast<double>(bytes));
  }

  void UploadCacheUsed(bool hit) override {
    upload_cache_.Add({{"result", hit ? "hit" : "miss"}}).Increment();
  }
  void WorkerStarted(const v1::Device& device) override {
    worker_starts_.Add(DeviceLabels(device)).Increment();
  }

  void WorkerLost(const v1::Device& device) override {
    worker_losses_.Add(DeviceLabels(device)).Increment();
  }

  void Pressure(const v1::PressureEvent& event) override {
    pressure_.Add({{"scope", NameOf(event.budget().scope())}, {"level", NameOf(event.level())}})
        .Increment();
  }

  void CallEnded(std::string_view method, const absl::Status& status,
                 absl::Duration latency) override {
    call_latency_.Add({{"method", std::string(method)}}, LatencyBuckets())
        .Observe(absl::ToDoubleSeconds(latency));
    if (!status.ok()) CountError("call", status);
  }

  std::string Render(const core::Core& core) const override {
    Registry gauges;
    Set(AddGauge(gauges, "build_info", "Always 1."), {{"version", std::string(kVersion)}}, 1);
    const v1::ListSessionsResponse sessions = core.ListSessions();
    ReadDevices(core, sessions, gauges);
    ReadTenants(core, sessions, gauges);
    ReadBudgets(core, gauges);
    const prometheus::TextSerializer serializer;
    return serializer.Serialize(gauges.Collect()) + serializer.Serialize(registry_.Collect());
  }

 private:
  Family<Counter>& AddCounter(const std::string& name, const std::string& help) {
    return prometheus::BuildCounter().Name("acceld_" + name).Help(help).Register(registry_);
  }

  Family<Histogram>& AddHistogram(const std::string& name, const std::string& help) {
    return prometheus::BuildHistogram().Name("acceld_" + name).Help(help).Register(registry_);
  }

  void CountError(const char* source, const absl::Status& error) {
    // A worker chooses the number, and must not be able to make series at will.
    const v1::ErrorReason claimed = ReasonOf(error);
    const v1::ErrorReason reason =
        v1::ErrorReason_IsValid(claimed) ? claimed : v1::ERROR_REASON_INTERNAL;
    errors_.Add({{"source", source}, {"reason", NameOf(reason)}}).Increment();
  }

  Registry registry_;
  SeriesCache<Counter> command_series_;
  SeriesCache<Histogram> latency_series_;
  Family<Counter>& commands_ =
      AddCounter("commands_total", "Commands received, through either door.");
  Family<Counter>& errors_ = AddCounter("errors_total", "Failed calls, and failed commands.");
  Family<Counter>& transfers_ =
      AddCounter("transfer_bytes_total", "Bulk bytes to and from devices.");
  Family<Counter>& upload_cache_ =
      AddCounter("upload_cache_lookups_total", "Calls of WriteFromCache.");
  Family<Counter>& worker_starts_ = AddCounter("worker_starts_total", "Workers started.");
  Family<Counter>& worker_losses_ =
      AddCounter("worker_losses_total", "Workers that died while in use.");
  Family<Counter>& pressure_ = AddCounter("pressure_events_total", "Memory pressure events.");
  Family<Histogram>& operation_latency_ = AddHistogram(
      "operation_latency_seconds", "From an operation's acceptance to its end, sampled.");
  Family<Histogram>& call_latency_ =
      AddHistogram("rpc_duration_seconds", "Time in a call, for every method but Execute.");
};

}  // namespace

std::unique_ptr<Metrics> Metrics::Create() { return std::make_unique<PrometheusMetrics>(); }

}  // namespace acceld::metrics

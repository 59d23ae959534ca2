// The daemon without its network: the device catalog, the budgets and the sessions. Thread-safe.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/time.h"
#include "acceld/v1/cluster.pb.h"
#include "acceld/v1/session.pb.h"
#include "base/thread_group.h"
#include "server/core/accounting/budgets.h"
#include "server/core/accounting/ledger.h"
#include "server/core/accounting/pressure.h"
#include "server/core/arbiter/gpu_arbiter.h"
#include "server/core/catalog/catalog.h"
#include "server/core/catalog/quarantine.h"
#include "server/core/link/link.h"
#include "server/core/process/probe.h"
#include "server/core/process/worker_process.h"
#include "server/core/session/environment.h"
#include "server/core/session_table.h"
#include "server/core/swapping/shared_heap.h"
#include "server/core/tenancy/policy.h"
#include "server/core/tenancy/tenants.h"
#include "server/core/util/observer.h"
#include "server/core/util/settings.h"
#include "server/core/util/timers.h"
#include "server/core/workers/warm_workers.h"

namespace acceld::core {

class Core {
 public:
  // `catalog` and `budgets` belong together. `observer` outlives the core, and so does `launcher`,
  // without which workers are processes.
  Core(Settings settings, Catalog catalog, Budgets budgets, const TenantConfig& tenant_config,
       Observer& observer, Timers::Clock clock = Timers::Clock::kReal,
       worker::Launcher* launcher = nullptr);
  Core(const Core&) = delete;
  Core& operator=(const Core&) = delete;
  // Waits until every worker has been reaped, or found stuck. No caller may still have a session.
  ~Core();

  // Keep the pointer for as long as anything in the catalog is used.
  std::shared_ptr<const Catalog> catalog() const { return catalog_.Get(); }
  const Environment& environment() const { return environment_; }
  const Budgets& budgets() const { return budgets_; }
  const Ledger& ledger() const { return ledger_; }
  const std::string& boot_id() const { return boot_id_; }
  PressureFeed& pressure() { return pressure_; }
  Timers& timers() { return timers_; }
  const Tenants& tenants() const { return tenants_; }
  const Quarantine& quarantine() const { return quarantine_; }
  // Ends the sessions whose credentials are no longer their tenant's.
  void Reload(const TenantConfig& tenant_config);

  // Offers the devices of `probes` from now on. Sessions keep those that they have open. An error
  // changes nothing. The attached devices stay.
  absl::Status UpdateDevices(std::vector<worker::ProbeResult> probes);
  // The same for the attached devices alone, as a Catalog takes them.
  absl::Status UpdateAttached(std::vector<worker::ProbeResult> attached);

  // These three tell of all tenants.
  v1::ServerInfo Describe() const;
  v1::ListBudgetsResponse ListBudgets() const;
  v1::ListSessionsResponse ListSessions() const;
  // Without those that are parked.
  v1::ListSessionsResponse ListOpenSessions() const;

  absl::StatusOr<v1::Room> FindRoom(const Tenant& tenant, const v1::FindRoomRequest& request) const;

  SessionTable& sessions() { return sessions_; }
  const SessionTable& sessions() const { return sessions_; }

  // Whether a new session could get a device.
  bool ready() const;
  // The sum of the open sessions' Session::Activity, if each has one.
  std::optional<uint64_t> Activity() const;
  // Ends the sessions that are not parked.
  void Stop();

 private:
  absl::Status Replace(Catalog catalog) ABSL_EXCLUSIVE_LOCKS_REQUIRED(updating_);
  void OfferDevices();
  void OnPressure(const v1::PressureEvent& event);
  void TrimPoolsSoon();

  const Settings settings_;
  absl::Mutex updating_;
  CurrentCatalog catalog_;
  Budgets budgets_;
  const std::string boot_id_;
  PressureFeed pressure_;
  Ledger ledger_;
  Timers timers_;
  const absl::Time started_;
  Quarantine quarantine_;
  ThreadGroup threads_;
  worker::ProcessLauncher processes_;
  worker::Launcher& launcher_;
  GpuArbiters arbiters_;
  WarmWorkers warm_workers_;
  SharedHeaps shared_heaps_;
  const Environment environment_;
  Tenants tenants_;
  SessionTable sessions_;
  std::atomic<bool> trim_scheduled_ = false;
};

}  // namespace acceld::core

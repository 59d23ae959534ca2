// The daemon without its network: the device catalog, the budgets and the sessions. Thread-safe.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/container/flat_hash_map.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/time.h"
#include "acceld/v1/cluster.pb.h"
#include "acceld/v1/session.pb.h"
#include "acceld/v1/timing.pb.h"
#include "base/os/local_process.h"
#include "base/thread_group.h"
#include "server/core/accounting/budgets.h"
#include "server/core/accounting/ledger.h"
#include "server/core/accounting/pressure.h"
#include "server/core/arbiter/gpu_arbiter.h"
#include "server/core/catalog/catalog.h"
#include "server/core/catalog/quarantine.h"
#include "server/core/link/link.h"
#include "server/core/process/worker_process.h"
#include "server/core/scheduling/trace.h"
#include "server/core/session/environment.h"
#include "server/core/session/session.h"
#include "server/core/tenancy/policy.h"
#include "server/core/tenancy/tenants.h"
#include "server/core/util/call.h"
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

  // Offers the devices of `catalog` from now on. Sessions keep those that they have open. An error
  // changes nothing. For one thread at a time.
  absl::Status UpdateDevices(Catalog catalog);

  // These three tell of all tenants.
  v1::ServerInfo Describe() const;
  v1::ListBudgetsResponse ListBudgets() const;
  v1::ListSessionsResponse ListSessions() const;

  absl::StatusOr<v1::Room> FindRoom(const Tenant& tenant, const v1::FindRoomRequest& request) const;

  // The session ends with the `client` process, if that is known.
  absl::StatusOr<v1::CreateSessionResponse> CreateSession(
      const Caller& caller, const v1::CreateSessionRequest& request,
      std::optional<LocalProcess> client = std::nullopt);
  // A session's token is good only for its own tenant, even in an admin's hands.
  absl::StatusOr<std::shared_ptr<Session>> FindSession(const Caller& caller,
                                                       std::string_view token) const;
  // These two return once the session's workers have been reaped, or the caller gives up.
  absl::Status CloseSession(const Caller& caller, std::string_view token, const Call& call);
  absl::Status EndSession(const Caller& caller, uint64_t id, const Call& call);
  // It may have to wait for its session to open.
  absl::StatusOr<std::shared_ptr<Trace>> StartTrace(const Caller& caller,
                                                    const v1::TraceSessionRequest& request);

  // Refuses new sessions, and lets the open ones go on.
  void Drain() { draining_ = true; }
  bool draining() const { return draining_.load(); }
  // Whether a new session could get a device.
  bool ready() const;
  // The sum of the open sessions' Session::Activity, if each has one.
  std::optional<uint64_t> Activity() const;
  // The open ones, oldest first.
  std::vector<std::shared_ptr<Session>> Sessions() const;
  // How many those are. It takes no lock.
  size_t session_count() const { return session_count_.load(std::memory_order_relaxed); }
  // Also ends them.
  void Stop();
  bool stopping() const { return stopping_.load(); }

 private:
  struct Entry {
    std::shared_ptr<Session> session;
    std::optional<LocalProcess> client;
    Timers::Handle expiry;
  };

  void OfferToTraces(Session& session) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void WatchLease(const std::string& token, Entry& entry, absl::Duration left);
  void CheckLease(const std::string& token);
  std::shared_ptr<Session> End(std::string_view token, const absl::Status& reason);
  absl::Status EndAndReap(std::string_view token, const absl::Status& reason, const Call& call);
  absl::StatusOr<std::pair<std::string, std::shared_ptr<Session>>> FindById(const Caller& caller,
                                                                            uint64_t id) const;
  void OfferDevices();
  void OnPressure(const v1::PressureEvent& event);
  void TrimPoolsSoon();

  const Settings settings_;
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
  const Environment environment_;
  Tenants tenants_;
  std::atomic<size_t> session_count_ = 0;
  std::atomic<bool> draining_ = false;
  std::atomic<bool> stopping_ = false;
  std::atomic<bool> trim_scheduled_ = false;

  mutable absl::Mutex mutex_;
  absl::flat_hash_map<std::string, Entry> sessions_ ABSL_GUARDED_BY(mutex_);
  uint64_t sessions_created_ ABSL_GUARDED_BY(mutex_) = 0;
  std::vector<std::weak_ptr<Trace>> waiting_traces_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace acceld::core

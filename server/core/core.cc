#include "server/core/core.h"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <climits>
#include <functional>
#include <utility>

#include "base/api/errors.h"
#include "base/commit.h"
#include "base/crypto.h"
#include "base/status_macros.h"
#include "base/text.h"
#include "base/version.h"
#include "server/core/handlers/capacity.h"
#include "server/core/session/session_state.h"
#include "server/core/transfer/transfers.h"
#include "server/core/util/durations.h"

namespace acceld::core {

Core::Core(Settings settings, Catalog catalog, Budgets budgets, const TenantConfig& tenant_config,
           Observer& observer, Timers::Clock clock, worker::Launcher* launcher)
    : settings_(std::move(settings)),
      catalog_(std::move(catalog)),
      budgets_(std::move(budgets)),
      boot_id_(RandomHex(8)),
      ledger_([this](const v1::PressureEvent& event) { OnPressure(event); }),
      timers_(clock),
      started_(timers_.Now()),
      processes_(settings_.worker_program, settings_.quarantine_after, threads_),
      launcher_(launcher != nullptr ? *launcher : processes_),
      arbiters_(settings_.max_exclusive_lease, timers_),
      warm_workers_({settings_, catalog_, budgets_, ledger_, timers_, launcher_, arbiters_,
                     quarantine_, observer}),
      shared_heaps_(settings_.swap, {budgets_, ledger_, timers_,
                                     [this](const std::string& budget) {
                                       TrimPoolsSoon();
                                       warm_workers_.RelieveSoon(budget);
                                     }}),
      environment_{.settings = settings_,
                   .catalog = catalog_,
                   .budgets = budgets_,
                   .ledger = ledger_,
                   .timers = timers_,
                   .threads = threads_,
                   .launcher = launcher_,
                   .warm_workers = warm_workers_,
                   .arbiters = arbiters_,
                   .shared_heaps = shared_heaps_,
                   .quarantine = quarantine_,
                   .observer = observer,
                   .trim_pools = [this] { TrimPoolsSoon(); },
                   .start_cross_copy = StartCrossCopy},
      tenants_(budgets_, ledger_, tenant_config),
      sessions_(environment_, tenants_, boot_id_) {
  OfferDevices();
}

absl::Status Core::UpdateDevices(std::vector<worker::ProbeResult> probes) {
  const absl::MutexLock lock(updating_);
  const auto current = catalog_.Get();
  return Replace(Catalog(std::move(probes), current.get(), current->attached()));
}

absl::Status Core::UpdateAttached(std::vector<worker::ProbeResult> attached) {
  const absl::MutexLock lock(updating_);
  const auto current = catalog_.Get();
  return Replace(Catalog(current->probes(), current.get(), std::move(attached)));
}

absl::Status Core::Replace(Catalog catalog) {
  // A device's accounts exist before anyone can open it.
  RETURN_IF_ERROR(budgets_.Update(catalog, ledger_));
  for (const auto& tenant : tenants_.List()) tenant->UpdateAccounts();
  catalog_.Set(std::move(catalog));
  warm_workers_.EndOutdated();
  OfferDevices();
  return absl::OkStatus();
}

void Core::OfferDevices() {
  const auto current = catalog();
  for (const CatalogDevice& device : current->devices())
    environment_.observer.DeviceOffered(device.info);
  const auto ranked = current->Select({}).value_or(std::vector<const CatalogDevice*>());
  const auto best =
      std::ranges::find_if(ranked, [](const auto* device) { return device->agent == nullptr; });
  if (best != ranked.end()) warm_workers_.Provide(**best);
}

Core::~Core() {
  Stop();
  timers_.Stop();
  quarantine_.GiveUp();
  threads_.Join();
}

v1::ServerInfo Core::Describe() const {
  std::array<char, HOST_NAME_MAX + 1> hostname{};
  gethostname(hostname.data(), HOST_NAME_MAX);
  const auto current = catalog();
  v1::ServerInfo info;
  info.set_version(kVersion);
  info.set_commit(kAcceldCommit);
  info.set_boot_id(boot_id_);
  info.set_draining(sessions_.draining());
  info.mutable_sandbox_gaps()->Assign(current->sandbox_gaps().begin(),
                                      current->sandbox_gaps().end());
  info.set_torch(current->torch());
  info.set_hostname(PrintableLine(hostname.data(), hostname.size()));
  *info.mutable_uptime() = ToDurationProto(timers_.Now() - started_);
  for (const auto& [device, count] : warm_workers_.Count())
    (*info.mutable_spare_workers())[device] = count;
  for (const CatalogDevice& device : current->devices()) {
    if (quarantine_.Contains(device.info)) info.add_quarantined_devices(device.info.name());
  }
  return info;
}

bool Core::ready() const {
  const auto current = catalog();
  const auto is_usable = [this](const auto& device) { return !quarantine_.Contains(device.info); };
  return !sessions_.draining() &&
         (current->devices().empty() || std::ranges::any_of(current->devices(), is_usable));
}

v1::ListBudgetsResponse Core::ListBudgets() const {
  v1::ListBudgetsResponse response;
  for (v1::Budget& budget : budgets_.List(ledger_)) *response.add_budgets() = std::move(budget);
  for (const auto& tenant : tenants_.List()) {
    for (v1::Budget& budget : tenant->ListBudgets()) *response.add_budgets() = std::move(budget);
  }
  for (const auto& session : sessions_.Sessions())
    *response.add_budgets() = ledger_.Describe(*session->account());
  return response;
}

v1::ListSessionsResponse Core::ListSessions() const {
  v1::ListSessionsResponse response = ListOpenSessions();
  auto& sessions = *response.mutable_sessions();
  for (v1::SessionInfo& parked : sessions_.ListParked()) sessions.Add(std::move(parked));
  // One that has a file counts as open until its workers are gone.
  std::ranges::stable_sort(sessions, {}, &v1::SessionInfo::id);
  sessions.erase(std::ranges::unique(sessions, {}, &v1::SessionInfo::id).begin(), sessions.end());
  return response;
}

v1::ListSessionsResponse Core::ListOpenSessions() const {
  v1::ListSessionsResponse response;
  for (const auto& session : sessions_.Sessions()) *response.add_sessions() = session->Describe();
  return response;
}

absl::StatusOr<v1::Room> Core::FindRoom(const Tenant& tenant,
                                        const v1::FindRoomRequest& request) const {
  if (sessions_.draining()) return Unavailable("the daemon is stopping");
  return FindCapacity(environment_, tenant, request);
}

void Core::Reload(const TenantConfig& tenant_config) {
  tenants_.Apply(tenant_config);
  arbiters_.ApplyPolicies(tenants_.List());
  sessions_.EndRevoked();
}

std::optional<uint64_t> Core::Activity() const {
  uint64_t sum = 0;
  for (const auto& session : sessions_.Sessions()) {
    const auto activity = session->Activity();
    if (!activity) return std::nullopt;
    sum += *activity;
  }
  return sum;
}

void Core::Stop() {
  warm_workers_.Stop();
  sessions_.Stop();
}

void Core::OnPressure(const v1::PressureEvent& event) {
  environment_.observer.Pressure(event);
  pressure_.Publish(event);
  // One session or tenant at its own cap is no reason to slow the others down.
  if (!event.budget().tenant().empty()) return;
  if (event.level() == v1::PressureEvent::LEVEL_NORMAL) {
    warm_workers_.ReplenishSoon();
    return;
  }
  TrimPoolsSoon();
  warm_workers_.RelieveSoon(event.budget().name());
}

void Core::TrimPoolsSoon() {
  // From the timer thread, because the caller holds one session's lock.
  if (trim_scheduled_.exchange(true)) return;
  timers_.After(absl::ZeroDuration(), [this] {
    trim_scheduled_ = false;
    for (const auto& session : sessions_.Sessions())
      session->Post([](SessionState& state) { state.devices().TrimPools(); });
  });
}

}  // namespace acceld::core

#include "server/core/workers/warm_workers.h"

#include <algorithm>
#include <span>
#include <utility>

#include "absl/strings/str_cat.h"
#include "acceld/v1/error.pb.h"
#include "base/api/errors.h"
#include "base/os/file.h"
#include "base/os/host.h"
#include "base/status_macros.h"
#include "google/protobuf/util/message_differencer.h"
#include "server/core/arbiter/gpu_arbiter.h"
#include "server/protocol/control.pb.h"

namespace acceld::core {
namespace {

absl::Status ConnectToAgent(worker::Agent& agent, const worker::Link& link) {
  ASSIGN_OR_RETURN(const Fd socket, agent.Connect(link.supervisor));
  worker::ControlRequest request;
  request.set_agent_socket(true);
  return link.messages->SendControl(request, socket.get());
}

// Opening a device slows the driver for everyone, so the session that took the last warm worker
// gets to its first result before the next one starts.
constexpr absl::Duration kReplenishDelay = absl::Milliseconds(100);
// Longer than an allocation waits for the memory that warm workers give up.
constexpr absl::Duration kQuietAfterPressure = absl::Seconds(2);
// A pool gives up the workers that no session has needed for a whole period.
constexpr absl::Duration kDemandPeriod = absl::Seconds(15);
constexpr uint32_t kMostWarmWorkers = 16;

// Passes everything on, and keeps its worker's claim to an exclusive device until that has ended.
class ClaimHolder final : public worker::Listener {
 public:
  ClaimHolder(std::unique_ptr<worker::Listener> owner, std::shared_ptr<const std::string> claim)
      : owner_(std::move(owner)), claim_(std::move(claim)) {}

  absl::Status OnReplies(std::span<const worker::Reply> replies) override {
    return owner_->OnReplies(replies);
  }
  absl::Status OnControl(const worker::ControlReply& reply) override {
    // Another program has the device.
    if (!std::exchange(answered_, true) && reply.has_error()) claim_ = nullptr;
    return owner_->OnControl(reply);
  }
  bool OnStuck(const absl::Status& cause) override { return owner_->OnStuck(cause); }
  void OnExit(const absl::Status& cause) override {
    claim_ = nullptr;
    owner_->OnExit(cause);
  }

 private:
  const std::unique_ptr<worker::Listener> owner_;
  std::shared_ptr<const std::string> claim_;
  bool answered_ = false;
};

}  // namespace

struct WarmWorkers::WarmWorker {
  const CatalogDevice device;
  Reservation overhead;
  Reservation channel_memory;
  // Set until it has opened the device, or a session has taken it.
  std::unique_ptr<GpuArbiter::Client> starting;
  worker::Link link = {};
  bool started = false;
  // The session's listener, once there is one. `owner` publishes it.
  std::unique_ptr<worker::Listener> owned = {};
  std::atomic<worker::Listener*> owner = nullptr;
};

// Listens to a warm worker until a session takes it, and then passes everything on.
class WarmWorkers::Relay final : public worker::Listener {
 public:
  Relay(WarmWorkers& pool, std::shared_ptr<WarmWorker> warm)
      : pool_(pool), warm_(std::move(warm)) {}

  absl::Status OnReplies(std::span<const worker::Reply> replies) override {
    worker::Listener* owner = warm_->owner.load();
    return owner != nullptr ? owner->OnReplies(replies) : Internal("it speaks unasked");
  }

  absl::Status OnControl(const worker::ControlReply& reply) override {
    {
      const absl::MutexLock lock(pool_.mutex_);
      if (warm_->owner == nullptr) {
        warm_->started = true;
        warm_->starting = nullptr;
        // The next session will start a worker of its own, and be told why that fails.
        if (reply.has_error()) std::erase(pool_.workers_, warm_);
        if (!reply.has_error()) pool_.ReplenishSoon();
        return absl::OkStatus();
      }
    }
    return warm_->owner.load()->OnControl(reply);
  }

  bool OnStuck(const absl::Status& cause) override {
    Quarantine& quarantine = pool_.services_.quarantine;
    {
      const absl::MutexLock lock(pool_.mutex_);
      std::erase(pool_.workers_, warm_);
    }
    if (worker::Listener* owner = warm_->owner.load()) return owner->OnStuck(cause);
    if (quarantine_entry_ == nullptr) quarantine_entry_ = quarantine.Add(warm_->device.info);
    return !quarantine.given_up();
  }

  void OnExit(const absl::Status& cause) override {
    {
      const absl::MutexLock lock(pool_.mutex_);
      std::erase(pool_.workers_, warm_);
      warm_->starting = nullptr;
      warm_->overhead.Resize(0);
      warm_->channel_memory.Resize(0);
    }
    if (worker::Listener* owner = warm_->owner.load()) owner->OnExit(cause);
  }

 private:
  WarmWorkers& pool_;
  const std::shared_ptr<WarmWorker> warm_;
  Quarantine::Entry quarantine_entry_;
};

absl::StatusOr<worker::Link> WarmWorkers::StartWorker(
    const CatalogDevice& device, std::unique_ptr<worker::Listener> listener) const {
  worker::ControlRequest::Open open;
  *open.mutable_driver() = device.driver;
  open.set_index(device.index);
  open.set_uuid(device.reported_uuid);
  *open.mutable_device() = device.info;
  open.set_native_graphs(services_.settings.native_graphs);
  auto link = services_.launcher.Start(open, std::move(listener));
  if (!link.ok()) return link;
  services_.observer.WorkerStarted(device.info);
  if (device.agent == nullptr) return link;
  const absl::Status connected = ConnectToAgent(*device.agent, *link);
  if (!connected.ok()) link->supervisor->Kill(connected);
  return link;
}

void WarmWorkers::Provide(const CatalogDevice& device) {
  const absl::MutexLock lock(mutex_);
  pools_.try_emplace(device.info.name(), WarmPoolSize(services_.settings.spare_workers));
  ReplenishSoon();
}

absl::StatusOr<WarmWorkers::Worker> WarmWorkers::Take(const CatalogDevice& device,
                                                      absl::FunctionRef<absl::Status()> charge,
                                                      std::unique_ptr<worker::Listener> listener) {
  const absl::MutexLock lock(mutex_);
  if (!device.exclusive_group.empty()) {
    RETURN_IF_ERROR(CheckFreeLocked(device));
    const auto claim = std::make_shared<const std::string>(device.info.name());
    holders_[device.exclusive_group] = claim;
    listener = std::make_unique<ClaimHolder>(std::move(listener), claim);
  }
  const auto found = Best(device);
  if (found == nullptr) {
    RETURN_IF_ERROR(charge());
    ASSIGN_OR_RETURN(auto link, StartWorker(device, std::move(listener)));
    NoteDemand(device, /*source=*/nullptr);
    return Worker{std::move(link)};
  }
  WarmWorker& warm = *found;
  warm.overhead.Resize(0);
  warm.channel_memory.Resize(0);
  if (absl::Status refusal = charge(); !refusal.ok()) {
    warm.overhead.Resize(device.info.worker_overhead_bytes());
    warm.channel_memory.Resize(ChannelBytes());
    return refusal;
  }
  warm.starting = nullptr;
  warm.owned = std::move(listener);
  warm.owner = warm.owned.get();
  Worker taken{std::move(warm.link), warm.started};
  std::erase(workers_, found);
  NoteDemand(device, found.get());
  return taken;
}

std::shared_ptr<WarmWorkers::WarmWorker> WarmWorkers::Best(const CatalogDevice& device) const {
  std::shared_ptr<WarmWorker> best;
  for (const auto& warm : workers_) {
    if (warm->device.IsSame(device) && (best == nullptr || (warm->started && !best->started)))
      best = warm;
  }
  return best;
}

uint32_t WarmWorkers::CountOf(const std::string& device, bool started) const {
  return std::ranges::count_if(workers_, [&](const auto& warm) {
    return warm->started == started && warm->device.info.name() == device;
  });
}

void WarmWorkers::NoteDemand(const CatalogDevice& device, const WarmWorker* source) {
  if (services_.settings.spare_workers == 0 || device.on_exclusive_hardware) return;
  const std::string& name = device.info.name();
  const auto [entry, is_new] =
      pools_.try_emplace(name, WarmPoolSize(services_.settings.spare_workers));
  Pool& pool = entry->second;
  pool.last_take = services_.timers.Now();
  ReplenishSoon();
  if (is_new) return;
  if (source != nullptr && source->started) {
    pool.size.NoteHit(CountOf(name, /*started=*/true));
    return;
  }
  // This session waits anyway, and those that follow it then need not.
  if (pool.size.NoteMiss(MostFor(device)) || (source == nullptr && pool.size.has_grown()))
    BeginBatch(name, pool);
  if (!std::exchange(period_scheduled_, true))
    services_.timers.After(kDemandPeriod, [this] { EndPeriod(); });
}

uint32_t WarmWorkers::MostFor(const CatalogDevice& device) const {
  // The ledger does not know what other programs need of the device.
  const uint64_t fitting = services_.budgets.LimitOf(device.info) / 10 /
                           std::max<uint64_t>(device.info.worker_overhead_bytes(), 1);
  return std::min<uint64_t>({kMostWarmWorkers, services_.cores, fitting});
}

void WarmWorkers::EndPeriod() {
  const absl::MutexLock lock(mutex_);
  period_scheduled_ = false;
  for (auto& [name, pool] : pools_) {
    pool.size.EndPeriod();
    pool.to_start = 0;
    period_scheduled_ |= pool.size.has_grown();
  }
  std::map<std::string, uint32_t> counts;
  EndIf([&](const WarmWorker& warm) ABSL_NO_THREAD_SAFETY_ANALYSIS {
    const std::string& name = warm.device.info.name();
    return ++counts[name] > pools_.at(name).size.target();
  });
  if (period_scheduled_) services_.timers.After(kDemandPeriod, [this] { EndPeriod(); });
  ReplenishSoon();
}

absl::Status WarmWorkers::CheckFree(const CatalogDevice& device) const {
  const absl::MutexLock lock(mutex_);
  return CheckFreeLocked(device);
}

absl::Status WarmWorkers::CheckFreeLocked(const CatalogDevice& device) const {
  const auto holder = holders_.find(device.exclusive_group);
  const auto held = holder != holders_.end() ? holder->second.lock() : nullptr;
  if (held == nullptr) return absl::OkStatus();
  v1::ErrorDetail detail;
  detail.set_reason(v1::ERROR_REASON_NO_DEVICE);
  detail.set_retryable(true);
  return MakeError(detail, absl::StrCat(device.info.name(),
                                        " is in use: its driver serves one process at a time, and "
                                        "a session has ",
                                        *held, " open; try again when that has closed it"));
}

void WarmWorkers::ReplenishSoon() { ReplenishAfter(kReplenishDelay); }

void WarmWorkers::ReplenishAfter(absl::Duration delay) {
  if (services_.settings.spare_workers == 0 || replenish_scheduled_.exchange(true)) return;
  services_.timers.After(delay, [this] { Replenish(); });
}

void WarmWorkers::Replenish() {
  replenish_scheduled_ = false;
  const absl::MutexLock lock(mutex_);
  if (stopped_) return;
  const absl::Time now = services_.timers.Now();
  for (auto& [name, pool] : pools_) {
    const absl::Time due = std::max(quiet_until_, pool.last_take + kReplenishDelay);
    if (now < due) {
      ReplenishAfter(std::min(due - now, kReplenishDelay));
    } else {
      BeginBatch(name, pool);
    }
  }
}

// A driver serves the workers that start together in turns. A new one would delay all of them, so
// one batch ends before the next begins.
void WarmWorkers::BeginBatch(const std::string& device, Pool& pool) {
  const uint32_t ready = CountOf(device, /*started=*/true);
  if (pool.to_start > 0 || ready >= pool.size.target() || CountOf(device, /*started=*/false) > 0)
    return;
  pool.to_start = std::min(pool.size.target() - ready,
                           std::max(services_.settings.spare_workers, services_.cores / 2));
  services_.timers.After(absl::ZeroDuration(), [this, device] { StartNext(device); });
}

// One at a time, since sessions wait for the lock and other timers for the thread.
void WarmWorkers::StartNext(const std::string& name) {
  const absl::MutexLock lock(mutex_);
  Pool& pool = pools_.at(name);
  const auto catalog = services_.catalog.Get();
  const CatalogDevice* device = catalog->Find(name);
  const bool may_start = pool.to_start > 0 && !stopped_ && services_.timers.Now() >= quiet_until_ &&
                         device != nullptr && !device->on_exclusive_hardware &&
                         device->agent == nullptr && !services_.quarantine.Contains(device->info);
  pool.to_start = may_start && Add(*device) ? pool.to_start - 1 : 0;
  if (pool.to_start > 0)
    services_.timers.After(absl::ZeroDuration(), [this, name] { StartNext(name); });
}

bool WarmWorkers::Add(const CatalogDevice& device) {
  auto starting = std::make_unique<GpuArbiter::Client>(services_.arbiters.Of(device.info),
                                                       GpuArbiter::kNoSession, [] {});
  if (!starting->TryAdmit()) {
    ReplenishSoon();
    return false;
  }
  const auto pooled = [this](std::vector<std::shared_ptr<Account>> accounts) {
    return Reservation(services_.ledger, std::move(accounts), Reservation::Kind::kPooled);
  };
  const Budgets& budgets = services_.budgets;
  const auto warm =
      std::make_shared<WarmWorker>(device, pooled(budgets.AccountsOf(device.info, 0)),
                                   pooled({budgets.Heap(kHostHeapId)}), std::move(starting));
  if (!warm->overhead.TryGrowIfAmple(device.info.worker_overhead_bytes()) ||
      !warm->channel_memory.TryGrowIfAmple(ChannelBytes())) {
    return false;
  }
  warm->link = StartWorker(device, std::make_unique<Relay>(*this, warm)).value_or(worker::Link());
  if (warm->link.supervisor != nullptr) workers_.push_back(warm);
  return warm->link.supervisor != nullptr;
}

void WarmWorkers::RelieveSoon(std::string budget) {
  const absl::MutexLock lock(pressure_mutex_);
  if (pressed_budgets_.empty()) services_.timers.After(absl::ZeroDuration(), [this] { Relieve(); });
  pressed_budgets_.insert(std::move(budget));
}

void WarmWorkers::Relieve() {
  std::set<std::string> budgets;
  {
    const absl::MutexLock lock(pressure_mutex_);
    budgets.swap(pressed_budgets_);
  }
  const absl::MutexLock lock(mutex_);
  quiet_until_ = services_.timers.Now() + kQuietAfterPressure;
  std::set<std::string> devices;
  EndIf([&](const WarmWorker& warm) {
    const bool is_in_the_way = std::ranges::any_of(budgets, [&](const std::string& budget) {
      return (warm.overhead.bytes() > 0 && warm.overhead.ChargesTo(budget)) ||
             warm.channel_memory.ChargesTo(budget);
    });
    if (is_in_the_way) devices.insert(warm.device.info.name());
    return is_in_the_way;
  });
  for (const std::string& device : devices) pools_.at(device).size.Reset();
  ReplenishSoon();
}

void WarmWorkers::EndIf(absl::FunctionRef<bool(const WarmWorker&)> unwanted) {
  // Each stays charged until it has been reaped.
  std::erase_if(workers_, [&](const auto& warm) {
    if (!unwanted(*warm)) return false;
    warm->link.supervisor->Kill(absl::CancelledError());
    return true;
  });
}

std::map<std::string, uint32_t> WarmWorkers::Count() const {
  std::map<std::string, uint32_t> counts;
  const absl::MutexLock lock(mutex_);
  for (const auto& warm : workers_) {
    if (warm->started) ++counts[warm->device.info.name()];
  }
  return counts;
}

void WarmWorkers::EndOutdated() {
  using google::protobuf::util::MessageDifferencer;
  const absl::MutexLock lock(mutex_);
  const auto catalog = services_.catalog.Get();
  EndIf([&](const WarmWorker& warm) {
    const CatalogDevice* now = catalog->Find(warm.device.info.name());
    return now == nullptr || now->on_exclusive_hardware ||
           !MessageDifferencer::Equals(now->info, warm.device.info) ||
           !MessageDifferencer::Equals(now->driver, warm.device.driver);
  });
  ReplenishSoon();
}

void WarmWorkers::Stop() {
  const absl::MutexLock lock(mutex_);
  stopped_ = true;
  EndIf([](const WarmWorker&) { return true; });
}

}  // namespace acceld::core

#include "server/core/workers/warm_workers.h"

#include <algorithm>

#include "base/api/errors.h"
#include "base/api/names.h"
#include "base/os/host.h"
#include "base/status_macros.h"
#include "server/core/arbiter/gpu_arbiter.h"

namespace acceld::core {
namespace {

// Opening a device slows the driver for everyone, so the session that took the last spare gets to
// its first result before the next one starts.
constexpr absl::Duration kReplenishDelay = absl::Milliseconds(100);
// Longer than an allocation waits for the room that spares give up.
constexpr absl::Duration kQuietAfterPressure = absl::Seconds(2);

}  // namespace

struct Spares::Spare {
  const CatalogDevice& device;
  Reservation overhead;
  Reservation channel_memory;
  worker::Link link = {};
  bool started = false;
  // The session's listener, once there is one. `owner` publishes it.
  std::unique_ptr<worker::Listener> owned = {};
  std::atomic<worker::Listener*> owner = nullptr;
};

// Hears a spare until a session takes it, and then passes everything on.
class Spares::Relay final : public worker::Listener {
 public:
  Relay(Spares& spares, std::shared_ptr<Spare> spare) : spares_(spares), spare_(std::move(spare)) {}

  absl::Status OnReplies(std::span<const worker::Reply> replies) override {
    worker::Listener* owner = spare_->owner.load();
    return owner != nullptr ? owner->OnReplies(replies) : Internal("it speaks unasked");
  }

  absl::Status OnControl(const worker::ControlReply& reply) override {
    {
      const absl::MutexLock lock(spares_.mutex_);
      if (spare_->owner == nullptr) {
        spare_->started = true;
        // The next session will start a worker of its own, and be told why that fails.
        if (reply.has_error()) std::erase(spares_.spares_, spare_);
        return absl::OkStatus();
      }
    }
    return spare_->owner.load()->OnControl(reply);
  }

  bool OnStuck(const absl::Status& cause) override {
    Quarantine& quarantine = spares_.environment_.quarantine;
    {
      const absl::MutexLock lock(spares_.mutex_);
      std::erase(spares_.spares_, spare_);
    }
    if (worker::Listener* owner = spare_->owner.load()) return owner->OnStuck(cause);
    if (order_ == nullptr) order_ = quarantine.Impose(spare_->device.info);
    return !quarantine.given_up();
  }

  void OnExit(const absl::Status& cause) override {
    {
      const absl::MutexLock lock(spares_.mutex_);
      std::erase(spares_.spares_, spare_);
      spare_->overhead.Resize(0);
      spare_->channel_memory.Resize(0);
    }
    if (worker::Listener* owner = spare_->owner.load()) owner->OnExit(cause);
  }

 private:
  Spares& spares_;
  const std::shared_ptr<Spare> spare_;
  Quarantine::Order order_;
};

absl::StatusOr<worker::Link> Spares::StartWorker(const CatalogDevice& device,
                                                 std::unique_ptr<worker::Listener> listener) const {
  worker::ControlRequest::Open open;
  *open.mutable_driver() = device.driver;
  open.set_index(device.index);
  *open.mutable_device() = device.info;
  open.set_native_graphs(environment_.settings.native_graphs);
  auto link = environment_.launcher.Start(open, std::move(listener));
  if (link.ok()) environment_.observer.WorkerStarted(device.info);
  return link;
}

void Spares::Provide(const CatalogDevice& device) {
  const absl::MutexLock lock(mutex_);
  wanted_.insert(&device);
  ReplenishSoon();
}

absl::StatusOr<Spares::Worker> Spares::Take(const CatalogDevice& device,
                                            absl::FunctionRef<absl::Status()> charge,
                                            std::unique_ptr<worker::Listener> listener) {
  Provide(device);
  const absl::MutexLock lock(mutex_);
  const auto found =
      std::ranges::find(spares_, &device, [](const auto& spare) { return &spare->device; });
  if (found == spares_.end()) {
    RETURN_IF_ERROR(charge());
    ASSIGN_OR_RETURN(auto link, StartWorker(device, std::move(listener)));
    return Worker{std::move(link)};
  }
  Spare& spare = **found;
  spare.overhead.Resize(0);
  spare.channel_memory.Resize(0);
  if (absl::Status refusal = charge(); !refusal.ok()) {
    spare.overhead.Resize(device.info.worker_overhead_bytes());
    spare.channel_memory.Resize(ChannelBytes());
    return refusal;
  }
  spare.owned = std::move(listener);
  spare.owner = spare.owned.get();
  Worker taken{std::move(spare.link), spare.started};
  spares_.erase(found);
  return taken;
}

void Spares::ReplenishSoon() {
  if (environment_.settings.spare_workers == 0 || replenish_scheduled_.exchange(true)) return;
  environment_.timers.After(kReplenishDelay, [this] { Replenish(); });
}

void Spares::Replenish() {
  replenish_scheduled_ = false;
  const absl::MutexLock lock(mutex_);
  if (stopped_) return;
  if (environment_.timers.Now() < quiet_until_) {
    ReplenishSoon();
    return;
  }
  for (const CatalogDevice* device : wanted_) {
    if (environment_.quarantine.Holds(device->info)) continue;
    if (environment_.holds.HolderOf(device->info) != 0) {
      ReplenishSoon();
      continue;
    }
    auto count =
        std::ranges::count(spares_, device, [](const auto& spare) { return &spare->device; });
    while (count < environment_.settings.spare_workers && Add(*device)) ++count;
  }
}

bool Spares::Add(const CatalogDevice& device) {
  const auto pooled = [this](std::vector<std::shared_ptr<Account>> accounts) {
    return Reservation(environment_.ledger, std::move(accounts), Reservation::Kind::kPooled);
  };
  const Budgets& budgets = environment_.budgets;
  const auto spare = std::make_shared<Spare>(device, pooled(budgets.AccountsOf(device.info, 0)),
                                             pooled({budgets.Heap(kHostHeapId)}));
  if (!spare->overhead.TryGrowIfAmple(device.info.worker_overhead_bytes()) ||
      !spare->channel_memory.TryGrowIfAmple(ChannelBytes())) {
    return false;
  }
  spare->link = StartWorker(device, std::make_unique<Relay>(*this, spare)).value_or(worker::Link());
  if (spare->link.messages != nullptr) spares_.push_back(spare);
  return spare->link.messages != nullptr;
}

void Spares::RelieveSoon(std::string budget) {
  const absl::MutexLock lock(pressure_mutex_);
  if (pressed_budgets_.empty())
    environment_.timers.After(absl::ZeroDuration(), [this] { Relieve(); });
  pressed_budgets_.insert(std::move(budget));
}

void Spares::Relieve() {
  std::set<std::string> budgets;
  {
    const absl::MutexLock lock(pressure_mutex_);
    budgets.swap(pressed_budgets_);
  }
  const absl::MutexLock lock(mutex_);
  quiet_until_ = environment_.timers.Now() + kQuietAfterPressure;
  EndIf([&](const Spare& spare) {
    return std::ranges::any_of(budgets, [&](const std::string& budget) {
      return (spare.overhead.bytes() > 0 && spare.overhead.ChargesTo(budget)) ||
             spare.channel_memory.ChargesTo(budget);
    });
  });
  ReplenishSoon();
}

void Spares::EndIf(absl::FunctionRef<bool(const Spare&)> doomed) {
  // Each stays charged until it has been reaped.
  std::erase_if(spares_, [&](const auto& spare) {
    if (!doomed(*spare)) return false;
    spare->link.supervisor->Kill(absl::CancelledError());
    return true;
  });
}

std::map<std::string, uint32_t> Spares::Count() const {
  std::map<std::string, uint32_t> counts;
  const absl::MutexLock lock(mutex_);
  for (const auto& spare : spares_) {
    if (spare->started) ++counts[spare->device.info.name()];
  }
  return counts;
}

bool Spares::IsStartingOn(const v1::Device& device) const {
  const absl::MutexLock lock(mutex_);
  return std::ranges::any_of(spares_, [&](const auto& spare) {
    return !spare->started && spare->device.info.uuid() == device.uuid();
  });
}

void Spares::Stop() {
  const absl::MutexLock lock(mutex_);
  stopped_ = true;
  EndIf([](const Spare&) { return true; });
}

}  // namespace acceld::core

#include "server/core/arbiter/gpu_arbiter.h"

#include "absl/time/clock.h"
#include "base/clock.h"
#include "base/status_macros.h"
#include "server/core/session/session.h"
#include "server/core/workers/warm_workers.h"

namespace acceld::core {
namespace {

bool HasWorkOn(const SessionState& state, const std::atomic<uint64_t>& holder) {
  const auto is_running = [](const auto& entry) {
    return entry.second->forwarded > entry.second->timeline.ended();
  };
  // A worker that is being killed may still be in a kernel.
  return std::ranges::any_of(state.running, [&](const auto& device) {
    return &device->holder == &holder && (!device->started || !device->lost.ok() ||
                                          std::ranges::any_of(device->queues, is_running));
  });
}

}  // namespace

Holds::Hold::~Hold() {
  holds_.environment_.timers.Cancel(expiry_);
  holds_.Release(hardware_, ticket_);
}

bool Holds::Hold::intact() const {
  const absl::MutexLock lock(holds_.mutex_);
  return drained_ && hardware_.holder != 0 && hardware_.line.front() == ticket_;
}

Holds::Holds(const Environment& environment) : environment_(environment) {
  for (const CatalogDevice& device : environment.catalog.devices()) hardware_[device.info.uuid()];
}

const std::atomic<uint64_t>& Holds::HolderOf(const v1::Device& device) const {
  return hardware_.at(device.uuid()).holder;
}

absl::Status Holds::AwaitTurn(const Hold& hold, uint64_t session, const Call& call) {
  Hardware& hardware = hold.hardware_;
  for (bool in_line = false;; in_line = true) {
    RETURN_IF_ERROR(call.Check());
    const absl::MutexLock lock(mutex_);
    if (!in_line) hardware.line.push_back(hold.ticket_);
    if (hardware.line.front() != hold.ticket_)
      changed_.WaitWithTimeout(&mutex_, Call::kCheckInterval);
    if (hardware.line.front() != hold.ticket_) continue;
    hardware.holder = session;
    return absl::OkStatus();
  }
}

absl::StatusOr<std::unique_ptr<Holds::Hold>> Holds::Take(uint64_t session, const v1::Device& device,
                                                         const Call& call) {
  const absl::Duration limit = environment_.settings.max_hold;
  Hardware& hardware = hardware_.at(device.uuid());
  auto hold = std::make_unique<Hold>(*this, hardware, ++tickets_);
  if (limit == absl::ZeroDuration()) return hold;
  RETURN_IF_ERROR(AwaitTurn(*hold, session, call));
  const absl::Time deadline = MonotonicNow() + limit;
  hold->expiry_ = environment_.timers.After(
      limit, [this, &hardware, ticket = hold->ticket_] { Release(hardware, ticket); });
  for (const auto& other : environment_.sessions()) {
    if (other->id() == session) continue;
    Session::Lock state(*other);
    const absl::Status drained = state.AwaitEvenIfEnded(
        call, [&] { return !HasWorkOn(*state, hardware.holder); }, deadline - MonotonicNow());
    if (ReasonOf(drained) == v1::ERROR_REASON_TIMEOUT) return hold;
    RETURN_IF_ERROR(drained);
  }
  while (environment_.spares.IsStartingOn(device)) {
    if (MonotonicNow() >= deadline) return hold;
    absl::SleepFor(absl::Milliseconds(5));
  }
  hold->drained_ = true;
  return hold;
}

absl::StatusOr<std::unique_ptr<Holds::Hold>> Holds::AwaitGap(const v1::Device& device,
                                                             const Call& call) {
  Hardware& hardware = hardware_.at(device.uuid());
  if (const absl::MutexLock lock(mutex_); hardware.line.empty()) return nullptr;
  auto gap = std::make_unique<Hold>(*this, hardware, ++tickets_);
  RETURN_IF_ERROR(AwaitTurn(*gap, /*session=*/0, call));
  return gap;
}

void Holds::Release(Hardware& hardware, uint64_t ticket) {
  bool held = false;
  {
    const absl::MutexLock lock(mutex_);
    held = !hardware.line.empty() && hardware.line.front() == ticket &&
           hardware.holder.exchange(0) != 0;
  }
  // Releasing a session's lock forwards what was held back. The next hold must wait for that work,
  // so holds in a row starve nobody.
  if (held) {
    for (const auto& session : environment_.sessions()) const Session::Lock woken(*session);
  }
  const absl::MutexLock lock(mutex_);
  std::erase(hardware.line, ticket);
  changed_.SignalAll();
}

}  // namespace acceld::core

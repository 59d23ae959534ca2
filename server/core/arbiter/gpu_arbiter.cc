#include "server/core/arbiter/gpu_arbiter.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "base/status_macros.h"

namespace acceld::core {

GpuArbiter::Client::Client(GpuArbiter& arbiter, uint64_t session, std::function<void()> retry)
    : arbiter_(arbiter), session_(session), retry_(std::move(retry)) {
  const absl::MutexLock lock(arbiter_.mutex_);
  arbiter_.clients_.insert(this);
}

GpuArbiter::Client::~Client() {
  const absl::MutexLock lock(arbiter_.mutex_);
  arbiter_.clients_.erase(this);
  arbiter_.changed_.SignalAll();
}

void GpuArbiter::Client::SetBusy(bool busy) {
  if (busy_.load(std::memory_order_relaxed) == busy) return;
  busy_ = busy;
  if (busy || arbiter_.lease_owner_.load() == kNoSession) return;
  const absl::MutexLock lock(arbiter_.mutex_);
  arbiter_.changed_.SignalAll();
}

bool GpuArbiter::ExclusiveLease::intact() const {
  const absl::MutexLock lock(arbiter_.mutex_);
  return drained_ && arbiter_.HasLease(turn_.waiter_id());
}

bool GpuArbiter::HasLease(uint64_t waiter_id) const {
  return lease_owner_ != kNoSession && !waiters_.empty() && waiters_.front() == waiter_id;
}

absl::Status GpuArbiter::AwaitTurn(const Turn& turn, uint64_t session, const Call& call) {
  for (bool in_line = false;; in_line = true) {
    RETURN_IF_ERROR(call.Check());
    const absl::MutexLock lock(mutex_);
    if (!in_line) waiters_.push_back(turn.waiter_id());
    if (waiters_.front() != turn.waiter_id())
      changed_.WaitWithTimeout(&mutex_, Call::kCheckInterval);
    if (waiters_.front() != turn.waiter_id()) continue;
    lease_owner_ = session;
    return absl::OkStatus();
  }
}

absl::StatusOr<std::unique_ptr<GpuArbiter::ExclusiveLease>> GpuArbiter::AcquireLease(
    uint64_t session, const Call& call) {
  auto lease = std::make_unique<ExclusiveLease>(*this);
  if (max_lease_time_ == absl::ZeroDuration()) return lease;
  RETURN_IF_ERROR(AwaitTurn(lease->turn_, session, call));
  const uint64_t waiter_id = lease->turn_.waiter_id();
  lease->expiry_ = timers_.After(max_lease_time_, [this, waiter_id] {
    // Ending it waits for sessions' locks, which the timers' one thread should not.
    const auto end = [this, waiter_id] { EndTurn(waiter_id); };
    if (!threads_.Start(end).ok()) end();
  });
  const auto is_in_the_way = [&](const Client* client) {
    return client->session_ != session && client->busy_.load();
  };
  while (true) {
    {
      const absl::MutexLock lock(mutex_);
      if (!HasLease(waiter_id)) return lease;
      lease->drained_ = std::ranges::none_of(clients_, is_in_the_way);
      if (lease->drained_) return lease;
      changed_.WaitWithTimeout(&mutex_, Call::kCheckInterval);
    }
    RETURN_IF_ERROR(call.Check());
  }
}

absl::StatusOr<std::unique_ptr<GpuArbiter::Turn>> GpuArbiter::AwaitTurnToStartWorker(
    const Call& call) {
  if (const absl::MutexLock lock(mutex_); waiters_.empty()) return nullptr;
  auto turn = std::make_unique<Turn>(*this);
  RETURN_IF_ERROR(AwaitTurn(*turn, kNoSession, call));
  return turn;
}

void GpuArbiter::EndTurn(uint64_t waiter_id) {
  std::vector<std::function<void()>> retries;
  if (const absl::MutexLock lock(mutex_); HasLease(waiter_id)) {
    lease_owner_ = kNoSession;
    for (const Client* client : clients_) retries.push_back(client->retry_);
  }
  // The next lease must wait for the work that this lets in, so leases in a row starve nobody.
  for (const auto& retry : retries) retry();
  const absl::MutexLock lock(mutex_);
  std::erase(waiters_, waiter_id);
  changed_.SignalAll();
}

}  // namespace acceld::core

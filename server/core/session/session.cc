#include "server/core/session/session.h"

#include "base/clock.h"
#include "base/status_macros.h"
#include "google/protobuf/util/time_util.h"
#include "server/core/handlers/devices.h"
#include "server/core/transfer/peer_copy.h"
#include "server/core/transfer/transfers.h"
#include "server/core/workers/time_limits.h"
#include "server/core/workers/watchdog.h"
#include "server/log/log.h"

namespace acceld::core {
namespace {

constexpr absl::Duration kTrimPollInterval = absl::Milliseconds(2);

SessionLimits LimitsUnder(const Policy& policy, const SessionLimits& usual) {
  return {policy.max_objects.value_or(usual.max_objects),
          policy.max_queued_bytes.value_or(usual.max_queued_bytes),
          policy.max_kernel_time.value_or(usual.max_kernel_time),
          policy.max_compile_time.value_or(usual.max_compile_time)};
}

}  // namespace

SessionState::SessionState(Session& owner)
    : session(owner),
      objects(owner.limits().max_objects),
      events(objects),
      scheduler(
          owner.id(), owner.environment().observer, events,
          [this](const Point& point, const CrossCopy& copy) {
            return StartCrossCopy(*this, point, copy);
          },
          [this](const Point& point, const Operation& limited) {
            EnforceTimeLimit(*this, point, limited);
          }),
      memory(owner.environment(), scheduler, events,
             [this] {
               if (std::exchange(poll_scheduled, true)) return;
               session.environment().trim_pools();
               session.After(kTrimPollInterval,
                             [](SessionState& state) { state.poll_scheduled = false; });
             }),
      validator(objects) {}

bool SessionState::HasRoom() const {
  const Settings& settings = session.environment().settings;
  uint64_t backlog = 0;
  for (const auto& device : running) backlog += device->link.messages->backlog();
  return QueuedCommands() < settings.max_queued_commands &&
         std::max(scheduler.queued_bytes(), backlog) < session.limits().max_queued_bytes;
}

void Session::Lock::Release() {
  SessionState& state = session_.state_;
  state.scheduler.Settle();
  state.memory.RetryDeferred();
  state.scheduler.Settle();
  for (const auto& device : state.running) {
    if (device->outbox.empty()) continue;
    device->link.messages->Send(device->outbox);
    device->outbox.clear();
  }
  KeepWatch(state);
  const bool stream_has_work = state.events.HasNews() || !state.ended.ok() ||
                               (state.stream_wants_room && state.HasRoom()) ||
                               (state.stream_wants_idle && state.scheduler.queued_commands() == 0);
  const auto wake_stream = stream_has_work ? state.wake_stream : nullptr;
  session_.changed_.SignalAll();
  session_.mutex_.unlock();
  if (wake_stream != nullptr) (*wake_stream)();
}

absl::Status Session::Lock::AwaitEvenIfEnded(const Call& call, absl::FunctionRef<bool()> done,
                                             absl::Duration timeout) {
  if (done()) return absl::OkStatus();
  // What the caller has changed may be just what it waits for.
  Release();
  absl::Mutex& mutex = session_.mutex_;
  mutex.lock();
  const absl::Time deadline = MonotonicNow() + timeout;
  absl::Time next_check = MonotonicNow() + Call::kCheckInterval;
  while (!done()) {
    const absl::Time now = MonotonicNow();
    if (now >= deadline) return MakeError(v1::ERROR_REASON_TIMEOUT, "timed out");
    if (now < next_check) {
      session_.changed_.WaitWithTimeout(&mutex, std::min(deadline, next_check) - now);
      continue;
    }
    next_check = now + Call::kCheckInterval;
    mutex.unlock();
    const absl::Status wanted = call.Check();
    mutex.lock();
    RETURN_IF_ERROR(wanted);
  }
  return absl::OkStatus();
}

absl::Status Session::Lock::Await(const Call& call, absl::FunctionRef<bool()> done,
                                  absl::Duration timeout) {
  const absl::Status& ended = session_.state_.ended;
  RETURN_IF_ERROR(AwaitEvenIfEnded(call, [&] { return !ended.ok() || done(); }, timeout));
  return ended;
}

Session::Session(const Environment& environment, Caller creator, std::string user, uint64_t id,
                 std::string name, absl::Duration lease, std::shared_ptr<Account> account)
    : environment_(environment),
      creator_(std::move(creator)),
      user_(std::move(user)),
      limits_(LimitsUnder(*tenant().policy(), environment.settings.session_limits)),
      id_(id),
      name_(std::move(name)),
      lease_(lease),
      created_(environment.timers.Now()),
      account_(std::move(account)),
      state_(*this) {
  RenewLease();
}

std::string Session::CacheFolder(std::string_view kind, uint64_t max_bytes) const {
  const std::string& root = environment_.settings.cache_dir;
  return root.empty() || max_bytes == 0 ? "" : absl::StrCat(root, "/", tenant().name(), "/", kind);
}

Timers::Handle Session::After(absl::Duration delay, absl::AnyInvocable<void(SessionState&)> task) {
  return environment_.timers.After(delay,
                                   [weak = weak_from_this(), task = std::move(task)]() mutable {
                                     if (const auto session = weak.lock()) task(*Lock(*session));
                                   });
}

void Session::RenewLease() {
  renewed_at_nanos_.store(absl::ToUnixNanos(environment_.timers.Now()), std::memory_order_relaxed);
}

void Session::SetStreamAttached(bool attached) {
  RenewLease();
  stream_attached_ = attached;
}

absl::Status Session::BeginCall() {
  RenewLease();
  const uint32_t limit = environment_.settings.max_calls;
  if (calls_.fetch_add(1) < limit) return absl::OkStatus();
  calls_.fetch_sub(1);
  v1::ErrorDetail detail;
  detail.set_reason(v1::ERROR_REASON_LIMIT_EXCEEDED);
  detail.set_retryable(true);
  return MakeError(
      detail, absl::StrCat("the session has ", limit, " calls in progress, which is its limit"));
}

void Session::EndCall() {
  RenewLease();
  calls_ended_.fetch_add(1);
  calls_.fetch_sub(1);
}

std::optional<uint64_t> Session::Activity() {
  const absl::MutexLock lock(mutex_);
  if (calls_.load() > 0 || state_.QueuedCommands() > 0) return std::nullopt;
  return calls_ended_.load() + state_.events.accepted();
}

absl::Duration Session::LeaseLeft() const {
  if (stream_attached_.load() || calls_.load() > 0) return lease_;
  return absl::FromUnixNanos(renewed_at_nanos_.load()) + lease_ - environment_.timers.Now();
}

void Session::Log(absl::LogSeverity severity, std::string_view message) const {
  log::Write(severity, {{"session", absl::StrCat(id_)}, {"tenant", tenant().name()}}, message);
}

void Session::LogWithOwner(std::string_view message) const {
  const std::string_view host = creator_.credentials.host;
  log::Write(absl::LogSeverity::kInfo,
             {{"session", absl::StrCat(id_)},
              {"tenant", tenant().name()},
              {user_.empty() ? "from" : "user", user_.empty() ? host : user_}},
             message);
}

v1::SessionInfo Session::Describe() {
  v1::SessionInfo info;
  info.set_id(id_);
  info.set_name(name_);
  info.set_tenant(tenant().name());
  info.set_user(user_);
  *info.mutable_age() = google::protobuf::util::TimeUtil::MillisecondsToDuration(
      absl::ToInt64Milliseconds(environment_.timers.Now() - created_));
  const absl::MutexLock lock(mutex_);
  *info.mutable_budget() = environment_.ledger.Describe(*account_);
  info.set_local_lane(state_.stream_transport == Transport::kSharedMemory);
  info.set_queued_commands(state_.QueuedCommands());
  uint64_t pending = state_.scheduler.queued_commands();
  state_.objects.ForEach<Gate>([&](const auto& gate) { pending += gate->timeline.ended() == 0; });
  info.set_pending_sync_points(pending);
  state_.objects.ForEach<Device>([&](const std::shared_ptr<Device>& device) {
    v1::SessionInfo::OpenDevice& entry = *info.add_devices();
    entry.set_id(static_cast<uint64_t>(device->id));
    entry.set_name(device->info().name());
    entry.set_buffer_count(device->buffer_count);
    entry.set_buffer_bytes(device->buffer_bytes);
    for (const auto& [id, queue] : device->queues)
      entry.set_queued_operations(entry.queued_operations() + queue->pending.size());
    if (device->lost.ok()) {
      entry.set_worker_pid(device->link.supervisor->pid());
      *entry.mutable_pool() = PoolUsageOf(*device);
    } else {
      *entry.mutable_lost() = ToProto(device->lost);
    }
    info.set_buffer_count(info.buffer_count() + device->buffer_count);
    info.set_buffer_bytes(info.buffer_bytes() + device->buffer_bytes);
  });
  std::ranges::sort(*info.mutable_devices(), {}, &v1::SessionInfo::OpenDevice::id);
  return info;
}

absl::Status Session::Attach(const std::shared_ptr<Trace>& trace) {
  const absl::MutexLock lock(mutex_);
  RETURN_IF_ERROR(state_.ended);
  if (!state_.scheduler.trace().expired())
    return LimitExceeded("session ", id_, " is being traced already");
  state_.scheduler.trace() = trace;
  trace->Begin(id_, name_);
  return absl::OkStatus();
}

void Session::TrimPools() {
  const Lock state(*this);
  DropBridges(*state, nullptr);
  for (const auto& device : state->running) {
    const auto has_idle = [](const HeapCharges& charges) { return charges.idle.bytes() > 0; };
    if (std::ranges::any_of(device->charges, has_idle) && device->link.messages->backlog() == 0)
      device->Send(wire::Trim{});
  }
}

void Session::End(const absl::Status& reason) {
  LogWithOwner(reason.message());
  const Lock state(*this);
  if (!state->ended.ok()) return;
  state->ended = reason;
  for (const auto& device : state->running) AbandonDevice(*state, *device, reason);
  state->objects.ForEach<Gate>([&](const std::shared_ptr<Gate>& gate) {
    state->scheduler.Lose(*gate, reason);
    environment_.timers.Cancel(gate->deadline);
  });
  state->objects.Clear();
  state->operation = {};
  if (const auto trace = state->scheduler.trace().lock()) trace->End();
}

}  // namespace acceld::core

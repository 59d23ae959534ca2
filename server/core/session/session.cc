#include "server/core/session/session.h"

#include <algorithm>
#include <functional>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "acceld/v1/error.pb.h"
#include "base/api/errors.h"
#include "base/clock.h"
#include "base/status_macros.h"
#include "google/protobuf/util/time_util.h"
#include "server/core/model/operation.h"
#include "server/core/model/point.h"
#include "server/core/session/stream_slot.h"
#include "server/core/tenancy/policy.h"
#include "server/core/util/durations.h"
#include "server/log/log.h"

namespace acceld::core {
namespace {

SessionLimits LimitsUnder(const Policy& policy, const SessionLimits& usual) {
  return {policy.max_objects.value_or(usual.max_objects),
          policy.max_queued_bytes.value_or(usual.max_queued_bytes),
          policy.max_kernel_time.value_or(usual.max_kernel_time),
          policy.max_compile_time.value_or(usual.max_compile_time)};
}

}  // namespace

absl::Status Restarting() {
  v1::ErrorDetail detail;
  detail.set_reason(v1::ERROR_REASON_UNAVAILABLE);
  detail.set_retryable(true);
  detail.set_restarting(true);
  return MakeError(detail, "the daemon is stopping, and has parked the session for the next one");
}

StreamSlot::Wake Session::Unlock() {
  StreamSlot::Wake wake = state_.Settle();
  changed_.SignalAll();
  mutex_.unlock();
  return wake;
}

void Session::Lock::Release() {
  if (const StreamSlot::Wake wake = session_.Unlock()) (*wake)();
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
  const absl::Status& ended = (*this)->ended();
  RETURN_IF_ERROR(AwaitEvenIfEnded(call, [&] { return !ended.ok() || done(); }, timeout));
  return ended;
}

Session::Session(const Environment& environment, Caller creator, std::string user, uint64_t id,
                 std::string name, absl::Duration lease, v1::Priority priority,
                 std::shared_ptr<Account> account)
    : SessionTimers(environment.timers),
      environment_(environment),
      creator_(std::move(creator)),
      user_(std::move(user)),
      limits_(LimitsUnder(*tenant().policy(), environment.settings.session_limits)),
      id_(id),
      name_(std::move(name)),
      lease_(lease),
      priority_(priority),
      account_(std::move(account)),
      created_(environment.timers.Now()),
      state_(
          environment, limits_, *this,
          [this](const Point& point, const CrossCopy& copy) {
            return environment_.start_cross_copy(*this, point, copy);
          },
          [this](std::string_view message) { Log(absl::LogSeverity::kWarning, message); }) {
  RenewLease();
}

std::string Session::CacheFolder(std::string_view kind, uint64_t max_bytes) const {
  const std::string& root = environment_.settings.cache_dir;
  return root.empty() || max_bytes == 0 ? "" : absl::StrCat(root, "/", tenant().name(), "/", kind);
}

Timers::Handle Session::After(absl::Duration delay, absl::AnyInvocable<void()> task) {
  return environment_.timers.After(
      delay, [weak = weak_from_this(), task = std::move(task)]() mutable {
        if (const auto session = weak.lock())
          session->Post([task = std::move(task)](SessionState&) mutable { task(); });
      });
}

void Session::Post(absl::AnyInvocable<void(SessionState&)> task) {
  {
    const absl::MutexLock lock(posted_mutex_);
    posted_.push_back(std::move(task));
    if (posted_.size() > 1) return;
  }
  if (!mutex_.try_lock()) {
    RunInBackground([self = shared_from_this()] { self->RunPosted(*Lock(*self)); });
    return;
  }
  RunPosted(state_);
  // A stream that wakes takes the lock again, and may have to wait for it.
  if (const StreamSlot::Wake wake = Unlock()) RunInBackground(*wake);
}

void Session::RunInBackground(const std::function<void()>& task) {
  if (!environment_.threads.Start(task).ok()) task();
}

void Session::RunPosted(SessionState& state) {
  std::vector<absl::AnyInvocable<void(SessionState&)>> tasks;
  {
    const absl::MutexLock lock(posted_mutex_);
    tasks.swap(posted_);
  }
  for (auto& task : tasks) task(state);
}

void Session::RenewLease() {
  uses_.fetch_add(1);
  renewed_at_nanos_.store(absl::ToUnixNanos(environment_.timers.Now()), std::memory_order_relaxed);
}

void Session::SetStreamAttached(bool attached) {
  RenewLease();
  stream_attached_ = attached;
}

absl::Status Session::BeginCall() {
  RenewLease();
  const uint32_t limit = environment_.settings.max_calls;
  // It counts before it looks, so that a parker which has refused clients sees every call.
  if (calls_.fetch_add(1) < limit && !refuses_clients()) return absl::OkStatus();
  calls_.fetch_sub(1);
  if (refuses_clients()) return Restarting();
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
  return calls_ended_.load() + state_.events().accepted();
}

absl::Duration Session::LeaseLeft() const {
  if (has_calls()) return lease_;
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
  info.set_priority(allowed_priority());
  info.set_state(v1::SessionInfo::STATE_RUNNING);
  const absl::MutexLock lock(mutex_);
  *info.mutable_age() = ToDurationProto(environment_.timers.Now() - created_);
  *info.mutable_budget() = environment_.ledger.Describe(*account_);
  state_.Describe(info);
  return info;
}

absl::Status Session::Attach(const std::shared_ptr<Trace>& trace) {
  const absl::MutexLock lock(mutex_);
  RETURN_IF_ERROR(state_.ended());
  if (state_.scheduler().traced())
    return LimitExceeded("session ", id_, " is being traced already");
  state_.scheduler().BeginTrace(trace);
  trace->Begin(id_, name_);
  return absl::OkStatus();
}

void Session::End(const absl::Status& reason) {
  LogWithOwner(reason.message());
  Post([reason](SessionState& state) { state.End(reason); });
}

void Session::RefuseClients() {
  const Lock state(*this);
  refuses_clients_ = true;
  state->stream().Close();
}

Call Session::Interruptible(Call call) const {
  return {[this, call = std::move(call)] { return interrupted_.load() || !call.Check().ok(); }};
}

absl::Status Session::Explain(const absl::Status& outcome) const {
  return absl::IsCancelled(outcome) && interrupted_.load() ? Restarting() : outcome;
}

bool Session::EndIfUnused(std::optional<uint64_t> uses, const absl::Status& reason) {
  {
    const Lock state(*this);
    if (!state->ended().ok() || (uses && (*uses != uses_.load() || has_calls()))) return false;
    state->End(reason);
  }
  LogWithOwner(reason.message());
  return true;
}

void Session::CarryOver(const v1::SessionInfo& info, absl::Time parked_at) {
  using google::protobuf::util::TimeUtil;
  const absl::MutexLock lock(mutex_);
  created_ -= absl::Milliseconds(TimeUtil::DurationToMilliseconds(info.age())) +
              std::max(absl::Now() - parked_at, absl::ZeroDuration());
  state_.scheduler().device_time()->Add(
      absl::Nanoseconds(TimeUtil::DurationToNanoseconds(info.device_time())));
}

}  // namespace acceld::core

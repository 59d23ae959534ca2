#include "server/core/core.h"

#include <array>
#include <climits>

#include "absl/log/log.h"
#include "base/crypto.h"
#include "base/status_macros.h"
#include "base/version.h"
#include "google/protobuf/util/time_util.h"
#include "server/core/session.h"

namespace acceld::core {
namespace {

constexpr absl::Duration kMinLease = absl::Milliseconds(100);
constexpr size_t kMaxNameBytes = 128;
constexpr size_t kMaxWaitingTraces = 64;

google::protobuf::Duration ToDurationProto(absl::Duration duration) {
  return google::protobuf::util::TimeUtil::MillisecondsToDuration(
      absl::ToInt64Milliseconds(duration));
}

absl::Status SessionEnded(std::string_view why) {
  return MakeError(v1::ERROR_REASON_SESSION_ENDED, why);
}

}  // namespace

Core::Core(Settings settings, Catalog catalog, Budgets budgets, Observer& observer,
           Timers::Clock clock)
    : settings_(std::move(settings)),
      catalog_(std::move(catalog)),
      budgets_(std::move(budgets)),
      boot_id_(RandomHex(8)),
      ledger_([this](const v1::PressureEvent& event) { OnPressure(event); }),
      timers_(clock),
      started_(timers_.Now()),
      environment_{settings_,
                   catalog_,
                   budgets_,
                   ledger_,
                   timers_,
                   threads_,
                   spares_,
                   holds_,
                   observer,
                   [this] { TrimPoolsSoon(); },
                   [this] { return Sessions(); }},
      spares_(environment_),
      holds_(environment_) {
  if (const auto best = catalog_.Select({}); best.ok()) spares_.Provide(*best->front());
}

Core::~Core() {
  Stop();
  timers_.Stop();
  threads_.Join();
}

v1::ServerInfo Core::Describe() const {
  std::array<char, HOST_NAME_MAX + 1> hostname{};
  gethostname(hostname.data(), HOST_NAME_MAX);
  v1::ServerInfo info;
  info.set_version(kVersion);
  info.set_boot_id(boot_id_);
  info.set_hostname(PrintableLine(hostname.data(), hostname.size()));
  *info.mutable_uptime() = ToDurationProto(timers_.Now() - started_);
  for (const auto& [device, count] : spares_.Count())
    (*info.mutable_spare_workers())[device] = count;
  return info;
}

std::vector<std::shared_ptr<Session>> Core::Sessions() const {
  std::vector<std::shared_ptr<Session>> sessions;
  const absl::MutexLock lock(mutex_);
  sessions.reserve(sessions_.size());
  for (const auto& [token, entry] : sessions_) sessions.push_back(entry.session);
  std::ranges::sort(sessions, {}, &Session::id);
  return sessions;
}

v1::ListBudgetsResponse Core::ListBudgets() const {
  v1::ListBudgetsResponse response;
  for (const auto& account : budgets_.accounts())
    *response.add_budgets() = ledger_.Describe(*account);
  for (const auto& session : Sessions())
    *response.add_budgets() = ledger_.Describe(*session->account());
  return response;
}

v1::ListSessionsResponse Core::ListSessions() const {
  v1::ListSessionsResponse response;
  for (const auto& session : Sessions()) *response.add_sessions() = session->Describe();
  return response;
}

absl::StatusOr<v1::CreateSessionResponse> Core::CreateSession(
    const v1::CreateSessionRequest& request) {
  ASSIGN_OR_RETURN(absl::Duration lease, ReadDuration("lease", request.has_lease(), request.lease(),
                                                      settings_.default_lease));
  lease = std::max(kMinLease, std::min(lease, settings_.max_lease));
  Limits limits;
  if (request.has_soft_limit_bytes()) limits.soft = request.soft_limit_bytes();
  if (request.has_hard_limit_bytes()) limits.hard = request.hard_limit_bytes();

  v1::CreateSessionResponse response;
  response.set_token(absl::StrCat(boot_id_, "-", RandomHex(24)));
  response.set_boot_id(boot_id_);
  *response.mutable_lease() = ToDurationProto(lease);
  response.mutable_limits()->set_max_queued_commands(settings_.max_queued_commands);
  response.mutable_limits()->set_max_queued_bytes(settings_.max_queued_bytes);
  response.mutable_limits()->set_max_batch_commands(settings_.max_batch_commands);

  const absl::MutexLock lock(mutex_);
  if (stopping()) return Unavailable("the daemon is stopping");
  if (sessions_.size() >= settings_.max_sessions) {
    return LimitExceeded("the daemon has ", sessions_.size(), " sessions, which is its limit");
  }
  const uint64_t id = ++sessions_created_;
  response.set_id(id);
  const auto session =
      std::make_shared<Session>(environment_, id, PrintableLine(request.name(), kMaxNameBytes),
                                lease, budgets_.NewSessionAccount(id, limits));
  sessions_[response.token()] = {session, WatchLease(response.token(), lease)};
  OfferToTraces(*session);
  return response;
}

void Core::OfferToTraces(Session& session) {
  const auto taker =
      std::ranges::find_if(waiting_traces_, [&](const std::weak_ptr<Trace>& waiting) {
        const auto trace = waiting.lock();
        return trace != nullptr && trace->Wants(session.id(), session.name()) &&
               session.Attach(trace).ok();
      });
  if (taker != waiting_traces_.end()) waiting_traces_.erase(taker);
}

absl::StatusOr<std::shared_ptr<Trace>> Core::StartTrace(const v1::TraceSessionRequest& request) {
  if (request.name().size() > kMaxNameBytes) {
    return InvalidArgument("a session's name has at most ", kMaxNameBytes, " bytes");
  }
  auto trace = std::make_shared<Trace>(request);
  std::shared_ptr<Session> oldest;
  {
    const absl::MutexLock lock(mutex_);
    for (const auto& [token, entry] : sessions_) {
      const Session& session = *entry.session;
      if ((request.has_id() || request.has_name()) && trace->Wants(session.id(), session.name()) &&
          (oldest == nullptr || session.id() < oldest->id())) {
        oldest = entry.session;
      }
    }
    if (oldest == nullptr) {
      if (request.has_id()) return UnknownObject("there is no open session ", request.id());
      std::erase_if(waiting_traces_, std::mem_fn(&std::weak_ptr<Trace>::expired));
      if (waiting_traces_.size() >= kMaxWaitingTraces) {
        return LimitExceeded(kMaxWaitingTraces,
                             " traces are waiting for a session, which is the limit");
      }
      waiting_traces_.push_back(trace);
      return trace;
    }
  }
  RETURN_IF_ERROR(oldest->Attach(trace));
  return trace;
}

absl::StatusOr<std::shared_ptr<Session>> Core::FindSession(std::string_view token) const {
  {
    const absl::MutexLock lock(mutex_);
    if (const auto entry = sessions_.find(token); entry != sessions_.end())
      return entry->second.session;
  }
  if (token.empty()) {
    return InvalidArgument(
        "this call needs the token from CreateSession as its acceld-session metadata");
  }
  return SessionEnded(token.starts_with(boot_id_)
                          ? "the session has been closed, or its lease has run out"
                          : "the session is not this daemon's; it may have restarted");
}

Timers::Handle Core::WatchLease(const std::string& token, absl::Duration left) {
  return timers_.After(left, [this, token] { CheckLease(token); });
}

void Core::CheckLease(const std::string& token) {
  {
    const absl::MutexLock lock(mutex_);
    const auto entry = sessions_.find(token);
    if (entry == sessions_.end()) return;
    const absl::Duration left = entry->second.session->LeaseLeft();
    if (left > absl::ZeroDuration()) {
      entry->second.expiry = WatchLease(token, left);
      return;
    }
    LOG(INFO) << "session " << entry->second.session->id() << ": its lease has run out";
  }
  EndSession(token, SessionEnded("the session's lease has run out"));
}

std::shared_ptr<Session> Core::EndSession(std::string_view token, const absl::Status& reason) {
  std::shared_ptr<Session> session;
  {
    const absl::MutexLock lock(mutex_);
    const auto entry = sessions_.extract(token);
    if (entry.empty()) return nullptr;
    session = entry.mapped().session;
    timers_.Cancel(entry.mapped().expiry);
  }
  session->End(reason);
  return session;
}

absl::Status Core::CloseSession(std::string_view token, const Call& call) {
  const auto session = EndSession(token, SessionEnded("the session has been closed"));
  if (session == nullptr) return FindSession(token).status();
  Session::Lock state(*session);
  return state.AwaitEvenIfEnded(call, [&] { return state->running.empty(); });
}

void Core::Stop() {
  absl::flat_hash_map<std::string, Entry> sessions;
  {
    const absl::MutexLock lock(mutex_);
    stopping_ = true;
    sessions.swap(sessions_);
  }
  spares_.Stop();
  for (const auto& [token, entry] : sessions)
    entry.session->End(Unavailable("the daemon is stopping"));
}

void Core::OnPressure(const v1::PressureEvent& event) {
  environment_.observer.Pressure(event);
  pressure_.Publish(event);
  // One session at its own cap is no reason to slow the others down.
  if (event.budget().scope() == v1::Budget::SCOPE_SESSION) return;
  if (event.level() == v1::PressureEvent::LEVEL_NORMAL) {
    spares_.ReplenishSoon();
    return;
  }
  TrimPoolsSoon();
  spares_.RelieveSoon(event.budget().name());
}

void Core::TrimPoolsSoon() {
  // From the timer thread, because the caller holds one session's lock.
  if (trim_scheduled_.exchange(true)) return;
  timers_.After(absl::ZeroDuration(), [this] {
    trim_scheduled_ = false;
    for (const auto& session : Sessions()) session->TrimPools();
  });
}

}  // namespace acceld::core

#include "server/core/session_table.h"

#include <algorithm>
#include <functional>
#include <utility>

#include "absl/strings/str_cat.h"
#include "acceld/v1/error.pb.h"
#include "base/api/errors.h"
#include "base/api/names.h"
#include "base/crypto.h"
#include "base/status_macros.h"
#include "base/text.h"
#include "server/core/accounting/ledger.h"
#include "server/core/session/session_state.h"
#include "server/core/util/durations.h"
#include "server/core/util/settings.h"

namespace acceld::core {
namespace {

constexpr absl::Duration kMinLease = absl::Milliseconds(100);
constexpr absl::Duration kClientCheckInterval = absl::Milliseconds(250);
constexpr size_t kMaxNameBytes = 128;

absl::Status SessionEnded(std::string_view why) {
  return MakeError(v1::ERROR_REASON_SESSION_ENDED, why);
}

bool Wants(const Trace& trace, const Session& session) {
  return trace.reader().MaySee(session.tenant().name()) &&
         trace.Wants(session.id(), session.name());
}

absl::Status NotItsOwn(const Caller& caller, uint64_t id) {
  return MakeError(
      v1::ERROR_REASON_PERMISSION_DENIED,
      absl::StrCat("session ", id, " does not belong to tenant \"", caller.tenant->name(), "\""));
}

absl::StatusOr<v1::Priority> ChoosePriority(const Tenant& tenant, v1::Priority wanted) {
  if (!v1::Priority_IsValid(wanted)) return InvalidArgument("there is no priority ", wanted);
  const v1::Priority limit = tenant.policy()->priority;
  if (wanted == v1::PRIORITY_UNSPECIFIED) return std::min(limit, v1::PRIORITY_NORMAL);
  if (wanted <= limit) return wanted;
  return MakeError(v1::ERROR_REASON_PERMISSION_DENIED,
                   absl::StrCat("tenant \"", tenant.name(), "\" may not have ", NameOf(wanted),
                                " priority: its limit is ", NameOf(limit),
                                ", which the key `priority` in the daemon's config file sets"));
}

}  // namespace

SessionTable::SessionTable(const Environment& environment, const Tenants& tenants,
                           std::string boot_id)
    : environment_(environment),
      tenants_(tenants),
      boot_id_(std::move(boot_id)),
      store_(environment.settings),
      last_id_(store_.HighestId()) {}

absl::StatusOr<SessionTable::Entry*> SessionTable::Add(const Caller& caller, std::string user,
                                                       const std::string& token, uint64_t id,
                                                       const v1::CreateSessionRequest& request) {
  // Under the lock, so that a reload either comes before this or sees the session.
  if (!tenants_.Knows(caller)) return Revoked();
  Tenant& tenant = *caller.tenant;
  const auto is_its = [&](const auto& other) { return &other.second.session->tenant() == &tenant; };
  if (const uint32_t limit = tenant.policy()->max_sessions;
      std::ranges::count_if(entries_, is_its) >= limit) {
    return tenant.AtLimit(limit, "sessions");
  }
  if (entries_.size() >= environment_.settings.max_sessions) {
    return LimitExceeded("the daemon has ", entries_.size(), " sessions, which is its limit");
  }
  Limits limits;
  if (request.has_soft_limit_bytes()) limits.soft = request.soft_limit_bytes();
  if (request.has_hard_limit_bytes()) limits.hard = request.hard_limit_bytes();
  ASSIGN_OR_RETURN(const absl::Duration lease, ReadDuration("lease", true, request.lease(), {}));
  last_id_ = std::max(last_id_, id);
  const auto session = std::make_shared<Session>(
      environment_, caller, std::move(user), id, request.name(), lease, request.priority(),
      environment_.budgets.NewSessionAccount(id, tenant.name(), limits));
  Entry& entry = entries_[token] = {.session = session, .request = request};
  count_ = entries_.size();
  return &entry;
}

absl::StatusOr<v1::CreateSessionResponse> SessionTable::Create(
    const Caller& caller, const v1::CreateSessionRequest& request,
    std::optional<LocalProcess> client) {
  const Settings& settings = environment_.settings;
  ASSIGN_OR_RETURN(absl::Duration lease, ReadDuration("lease", request.has_lease(), request.lease(),
                                                      settings.default_lease));
  lease = std::max(kMinLease, std::min(lease, settings.max_lease));
  ASSIGN_OR_RETURN(const v1::Priority priority, ChoosePriority(*caller.tenant, request.priority()));
  v1::CreateSessionRequest granted = request;
  granted.DiscardUnknownFields();
  granted.set_name(PrintableLine(request.name(), kMaxNameBytes));
  *granted.mutable_lease() = ToDurationProto(lease);
  granted.set_priority(priority);

  v1::CreateSessionResponse response;
  response.set_token(absl::StrCat(boot_id_, "-", RandomHex(24)));
  response.set_boot_id(boot_id_);
  *response.mutable_lease() = granted.lease();
  response.mutable_limits()->set_max_queued_commands(settings.max_queued_commands);
  response.mutable_limits()->set_max_batch_commands(settings.max_batch_commands);
  std::string user = caller.User();

  absl::ReleasableMutexLock lock(mutex_);
  if (draining()) return Unavailable("the daemon is stopping");
  ASSIGN_OR_RETURN(Entry * entry,
                   Add(caller, std::move(user), response.token(), last_id_ + 1, granted));
  const std::shared_ptr<Session> session = entry->session;
  entry->client = std::move(client);
  response.set_id(session->id());
  response.mutable_limits()->set_max_queued_bytes(session->limits().max_queued_bytes);
  if (IsParkable(*entry))
    *response.mutable_max_parked_time() = ToDurationProto(settings.max_parked_time);
  WatchLease(response.token(), *entry, lease);
  OfferToTraces(*session);
  lock.Release();
  session->LogWithOwner(absl::StrCat("opened as \"", session->name(), "\""));
  return response;
}

bool SessionTable::IsParkable(const Entry& entry) const {
  return store_.enabled() && !entry.request.ephemeral();
}

SessionTable::Entry* SessionTable::EntryOf(const std::string& token, const Session& session) {
  const auto found = entries_.find(token);
  return found != entries_.end() && found->second.session.get() == &session ? &found->second
                                                                            : nullptr;
}

std::shared_ptr<Session> SessionTable::Remove(std::string_view token) {
  const auto entry = entries_.extract(token);
  if (entry.empty()) return nullptr;
  count_ = entries_.size();
  environment_.timers.Cancel(entry.mapped().expiry);
  phase_changed_.SignalAll();
  return entry.mapped().session;
}

std::vector<std::shared_ptr<Session>> SessionTable::Sessions() const {
  std::vector<std::shared_ptr<Session>> sessions;
  const absl::MutexLock lock(mutex_);
  sessions.reserve(entries_.size());
  for (const auto& [token, entry] : entries_) sessions.push_back(entry.session);
  std::ranges::sort(sessions, {}, &Session::id);
  return sessions;
}

void SessionTable::OfferToTraces(Session& session) {
  const auto taker =
      std::ranges::find_if(waiting_traces_, [&](const std::weak_ptr<Trace>& waiting) {
        const auto trace = waiting.lock();
        return trace != nullptr && Wants(*trace, session) && session.Attach(trace).ok();
      });
  if (taker != waiting_traces_.end()) waiting_traces_.erase(taker);
}

absl::StatusOr<std::shared_ptr<Trace>> SessionTable::StartTrace(
    const Caller& caller, const v1::TraceSessionRequest& request) {
  if (request.name().size() > kMaxNameBytes) {
    return InvalidArgument("a session's name has at most ", kMaxNameBytes, " bytes");
  }
  auto trace = std::make_shared<Trace>(caller, request);
  std::shared_ptr<Session> oldest;
  if (const absl::MutexLock lock(mutex_); request.has_id()) {
    ASSIGN_OR_RETURN(const std::string token, TokenOf(caller, request.id()));
    oldest = entries_.at(token).session;
  } else {
    for (const auto& [token, entry] : entries_) {
      if (request.has_name() && Wants(*trace, *entry.session) &&
          (oldest == nullptr || entry.session->id() < oldest->id())) {
        oldest = entry.session;
      }
    }
    // Each is a call in progress, and those are limited.
    std::erase_if(waiting_traces_, std::mem_fn(&std::weak_ptr<Trace>::expired));
    if (oldest == nullptr) waiting_traces_.push_back(trace);
  }
  if (oldest != nullptr) RETURN_IF_ERROR(oldest->Attach(trace));
  return trace;
}

absl::StatusOr<std::string> SessionTable::TokenOf(const Caller& caller, uint64_t id) const {
  for (const auto& [token, entry] : entries_) {
    if (entry.session->id() != id) continue;
    if (!caller.MaySee(entry.session->tenant().name())) return NotItsOwn(caller, id);
    return token;
  }
  return UnknownObject("there is no open session ", id);
}

absl::StatusOr<SessionTable::Found> SessionTable::PeekLocked(const Caller& caller,
                                                             std::string_view token) const {
  if (const auto found = entries_.find(token); found != entries_.end()) {
    const std::shared_ptr<Session>& session = found->second.session;
    const Phase phase = found->second.phase;
    if (&session->tenant() != caller.tenant.get()) return NotItsOwn(caller, session->id());
    if (phase != Phase::kOpen && phase != Phase::kSaving) return Found{session->id()};
    // This also stops the parking that the end of its lease has begun.
    session->RenewLease();
    return Found{session->id(), session};
  }
  if (token.empty()) {
    return InvalidArgument(
        "this call needs the token from CreateSession as its acceld-session metadata");
  }
  if (const auto parked = store_.Find(ParkingStore::KeyOf(token))) {
    const v1::SessionInfo& info = parked->info();
    if (parked->has_info() && info.tenant() != caller.tenant->name())
      return NotItsOwn(caller, info.id());
    if (!parked->dropped().empty()) return Dropped(parked->dropped());
    return Found{info.id()};
  }
  return SessionEnded(token.starts_with(boot_id_)
                          ? "the session has been closed or ended, or its lease has run out"
                          : "the session is not this daemon's: it has been closed, or is another "
                            "daemon's, or the daemon has restarted without parking it");
}

absl::StatusOr<SessionTable::Found> SessionTable::Peek(const Caller& caller,
                                                       std::string_view token) const {
  const absl::MutexLock lock(mutex_);
  return PeekLocked(caller, token);
}

absl::StatusOr<std::shared_ptr<Session>> SessionTable::Find(const Caller& caller,
                                                            std::string_view token,
                                                            const Call& call) {
  while (true) {
    {
      const absl::MutexLock lock(mutex_);
      ASSIGN_OR_RETURN(const Found found, PeekLocked(caller, token));
      if (found.session != nullptr && !found.session->refuses_clients()) return found.session;
      if (draining()) return Restarting();
      if (!entries_.contains(token)) RETURN_IF_ERROR(BeginResuming(caller, std::string(token)));
      phase_changed_.WaitWithTimeout(&mutex_, Call::kCheckInterval);
    }
    RETURN_IF_ERROR(call.Check());
  }
}

void SessionTable::WatchLease(const std::string& token, Entry& entry, absl::Duration left) {
  environment_.timers.Cancel(entry.expiry);
  entry.expiry =
      environment_.timers.After(entry.client ? std::min(left, kClientCheckInterval) : left,
                                [this, token] { CheckLease(token); });
}

void SessionTable::CheckLease(const std::string& token) {
  absl::ReleasableMutexLock lock(mutex_);
  const auto found = entries_.find(token);
  if (found == entries_.end()) return;
  Entry& entry = found->second;
  if (entry.phase != Phase::kOpen && entry.phase != Phase::kSaving) return;
  const bool client_has_ended = entry.client && entry.client->HasEnded();
  const uint64_t uses = entry.session->uses();
  const absl::Duration left = entry.session->LeaseLeft();
  if (!client_has_ended && (left > absl::ZeroDuration() || IsParkable(entry))) {
    if (left <= absl::ZeroDuration() && entry.phase == Phase::kOpen)
      BeginParking(token, entry, uses);
    WatchLease(token, entry, left > absl::ZeroDuration() ? left : kClientCheckInterval);
    return;
  }
  const auto session = Remove(token);
  lock.Release();
  session->End(SessionEnded(client_has_ended ? "the session's client process has ended"
                                             : "the session's lease has run out"));
}

absl::Status SessionTable::AwaitReaping(Session& session, const Call& call) {
  Session::Lock state(session);
  return state.AwaitEvenIfEnded(
      call, [&] { return !state->ended().ok() && state->devices().list().empty(); });
}

absl::Status SessionTable::EndAndReap(const std::string& token, const absl::Status& reason,
                                      const Call& call) {
  std::shared_ptr<Session> session;
  {
    const absl::MutexLock lock(mutex_);
    session = Remove(token);
  }
  if (session != nullptr) session->End(reason);
  RETURN_IF_ERROR(store_.Remove(ParkingStore::KeyOf(token)));
  return session != nullptr ? AwaitReaping(*session, call) : absl::OkStatus();
}

absl::Status SessionTable::Close(const Caller& caller, std::string_view token, const Call& call) {
  RETURN_IF_ERROR(Peek(caller, token).status());
  return EndAndReap(std::string(token),
                    SessionEnded("the session has been closed by " + caller.Describe()), call);
}

absl::Status SessionTable::EndById(const Caller& caller, uint64_t id, const Call& call) {
  const std::string why = "was ended by " + caller.Describe();
  absl::ReleasableMutexLock lock(mutex_);
  const auto token = TokenOf(caller, id);
  lock.Release();
  if (token.ok()) return EndAndReap(*token, SessionEnded("the session " + why), call);
  for (const auto& [key, info] : store_.List()) {
    if (info.id() != id) continue;
    if (!caller.MaySee(info.tenant())) return NotItsOwn(caller, id);
    store_.Drop(key, "it " + why);
    return absl::OkStatus();
  }
  return token.status();
}

void SessionTable::EndRevoked() {
  std::vector<std::shared_ptr<Session>> sessions;
  {
    const absl::MutexLock lock(mutex_);
    std::vector<std::string> tokens;
    for (const auto& [token, entry] : entries_) {
      if (!tenants_.Knows(entry.session->creator())) tokens.push_back(token);
    }
    for (const std::string& token : tokens) sessions.push_back(Remove(token));
  }
  for (const auto& session : sessions) session->End(SessionEnded(Revoked().message()));
}

void SessionTable::Stop() {
  absl::flat_hash_map<std::string, Entry> entries;
  {
    const absl::MutexLock lock(mutex_);
    draining_ = stopping_ = true;
    entries.swap(entries_);
    count_ = 0;
    phase_changed_.SignalAll();
  }
  for (const auto& [token, entry] : entries)
    entry.session->End(Unavailable("the daemon is stopping"));
}

}  // namespace acceld::core

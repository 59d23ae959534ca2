// One client's session: who it is, its lease, and the lock around its state. It knows nothing of
// the calls that clients make on it, which are in server/core/handlers and server/core/transfer.
// Thread-safe.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/base/log_severity.h"
#include "absl/base/thread_annotations.h"
#include "absl/functional/any_invocable.h"
#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/time.h"
#include "acceld/v1/session.pb.h"
#include "server/core/accounting/ledger.h"
#include "server/core/scheduling/trace.h"
#include "server/core/session/environment.h"
#include "server/core/session/session_state.h"
#include "server/core/session/stream_slot.h"
#include "server/core/session/transfer_tokens.h"
#include "server/core/session/write_log.h"
#include "server/core/tenancy/tenants.h"
#include "server/core/util/call.h"
#include "server/core/util/retry_cache.h"
#include "server/core/util/session_timers.h"
#include "server/core/util/settings.h"
#include "server/core/util/timers.h"

namespace acceld::core {

// What a client is told when a daemon that is stopping parks its session.
absl::Status Restarting();

class Session final : public std::enable_shared_from_this<Session>, private SessionTimers {
 public:
  // Locks the session. On release it lets everything move that the changes allow, sends to the
  // workers, and wakes whoever waits. The thread-safety analysis cannot follow a lock that an
  // object keeps from one method to the next.
  class Lock {
   public:
    explicit Lock(Session& session) ABSL_NO_THREAD_SAFETY_ANALYSIS : session_(session) {
      session.mutex_.lock();
    }
    Lock(const Lock&) = delete;
    Lock& operator=(const Lock&) = delete;
    ~Lock() { Release(); }

    SessionState& operator*() const ABSL_NO_THREAD_SAFETY_ANALYSIS { return session_.state_; }
    SessionState* operator->() const { return &**this; }

    // Releases the session until `done` is true, which must only look. Fails if the call is
    // cancelled or the session ends first, or with a bare ERROR_REASON_TIMEOUT.
    absl::Status Await(const Call& call, absl::FunctionRef<bool()> done,
                       absl::Duration timeout = absl::InfiniteDuration());
    // The same, but it goes on after the session has ended.
    absl::Status AwaitEvenIfEnded(const Call& call, absl::FunctionRef<bool()> done,
                                  absl::Duration timeout = absl::InfiniteDuration())
        ABSL_NO_THREAD_SAFETY_ANALYSIS;

   private:
    void Release() ABSL_NO_THREAD_SAFETY_ANALYSIS;

    Session& session_;
  };

  Session(const Environment& environment, Caller creator, std::string user, uint64_t id,
          std::string name, absl::Duration lease, v1::Priority priority,
          std::shared_ptr<Account> account);

  const Environment& environment() const { return environment_; }
  uint64_t id() const { return id_; }
  const std::string& name() const { return name_; }
  const Caller& creator() const { return creator_; }
  Tenant& tenant() const { return *creator_.tenant; }
  // What it has asked for. Its tenant's limit may since have been lowered.
  v1::Priority priority() const { return priority_; }
  // That, within the limit that its tenant has now.
  v1::Priority allowed_priority() const { return std::min(priority_, tenant().policy()->priority); }
  const SessionLimits& limits() const { return limits_; }
  const std::shared_ptr<Account>& account() const { return account_; }
  // Where its tenant keeps one `kind` of entry, up to `max_bytes`. Empty if nothing is kept.
  std::string CacheFolder(std::string_view kind, uint64_t max_bytes) const;
  RetryCache& retries() { return retries_; }
  WriteLog& writes() { return writes_; }
  TransferTokens& transfer_tokens() { return transfer_tokens_; }

  // Runs `read` under the lock, and wakes nobody: it may change nothing that others wait for.
  template <typename Reader>
  auto Inspect(Reader read) {
    const absl::MutexLock lock(mutex_);
    return read(state_);
  }
  // An object, for a call that goes on without the lock.
  template <typename T>
  absl::StatusOr<std::shared_ptr<T>> Share(uint64_t id) {
    const absl::MutexLock lock(mutex_);
    return state_.Find<T>(id);
  }
  // Runs `task` under the lock, after those posted earlier. It does not wait for the lock, so a
  // thread that serves all sessions is not delayed by a busy one.
  void Post(absl::AnyInvocable<void(SessionState&)> task) ABSL_NO_THREAD_SAFETY_ANALYSIS;

  void RenewLease();
  // An attached stream keeps the lease, which runs from when it leaves.
  void SetStreamAttached(bool attached);
  // So does a call in progress. BeginCall fails if there are too many.
  absl::Status BeginCall();
  void EndCall();
  absl::Duration LeaseLeft() const;
  // Counts the renewals of its lease.
  uint64_t uses() const { return uses_.load(); }
  // Whether a stream is attached, or a call is in progress.
  bool has_calls() const { return stream_attached_.load() || calls_.load() > 0; }
  // Changes with every batch and call but those that only renew the lease. Nothing while work or
  // a call is in progress.
  std::optional<uint64_t> Activity();

  void Log(absl::LogSeverity severity, std::string_view message) const;
  // For its opening and its end: with its creator's Unix user, or else the address.
  void LogWithOwner(std::string_view message) const;
  v1::SessionInfo Describe();
  // Fails if it has a trace already.
  absl::Status Attach(const std::shared_ptr<Trace>& trace);
  // Posts SessionState::End.
  void End(const absl::Status& reason);

  // The rest is for parking. From RefuseClients on, streams and new calls get Restarting.
  void RefuseClients();
  bool refuses_clients() const { return refuses_clients_.load(); }
  void InterruptCalls() { interrupted_ = true; }
  // `call`, which is also cancelled by InterruptCalls. Explain says so in its outcome.
  Call Interruptible(Call call) const;
  absl::Status Explain(const absl::Status& outcome) const;
  // Ends it at once, unless a client has come since `uses` was read, or it has ended already.
  bool EndIfUnused(std::optional<uint64_t> uses, const absl::Status& reason);
  // Takes over the age and the device time of what was parked at `parked_at`, by the wall clock.
  void CarryOver(const v1::SessionInfo& info, absl::Time parked_at);

 private:
  Timers::Handle After(absl::Duration delay, absl::AnyInvocable<void()> task) override;
  void RunPosted(SessionState& state);
  // Settles the state first. Returns what wakes the stream, if that has something to do.
  StreamSlot::Wake Unlock() ABSL_UNLOCK_FUNCTION(mutex_);
  // On this thread only if the system has no other.
  void RunInBackground(const std::function<void()>& task);

  const Environment& environment_;
  const Caller creator_;
  const std::string user_;
  const SessionLimits limits_;
  const uint64_t id_;
  const std::string name_;
  const absl::Duration lease_;
  const v1::Priority priority_;
  const std::shared_ptr<Account> account_;
  RetryCache retries_;
  WriteLog writes_;
  TransferTokens transfer_tokens_;
  std::atomic<int64_t> renewed_at_nanos_ = 0;
  std::atomic<bool> stream_attached_ = false;
  std::atomic<bool> refuses_clients_ = false;
  std::atomic<bool> interrupted_ = false;
  std::atomic<uint32_t> calls_ = 0;
  std::atomic<uint64_t> uses_ = 0;
  std::atomic<uint64_t> calls_ended_ = 0;

  absl::Mutex mutex_;
  absl::CondVar changed_;
  absl::Time created_ ABSL_GUARDED_BY(mutex_);
  SessionState state_ ABSL_GUARDED_BY(mutex_);

  absl::Mutex posted_mutex_ ABSL_ACQUIRED_AFTER(mutex_);
  // While there are any, one thread is on its way to run them.
  std::vector<absl::AnyInvocable<void(SessionState&)>> posted_ ABSL_GUARDED_BY(posted_mutex_);
};

}  // namespace acceld::core

// One client's session: its state, and the lock around it. The calls that clients make on it are
// in commands.h, devices.h, programs.h, transfers.h, waits.h, benchmark.h and stream.h.
// Thread-safe.
#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <string>

#include "absl/functional/function_ref.h"
#include "absl/synchronization/mutex.h"
#include "server/core/memory/memory.h"
#include "server/core/scheduling/reports.h"
#include "server/core/session/environment.h"
#include "server/core/session/write_log.h"
#include "server/core/tenancy/tenants.h"
#include "server/core/util/call.h"
#include "server/core/util/retry_cache.h"
#include "server/core/validation/validation.h"

namespace acceld::core {

// How a stream comes. Through the last two its client is on this host, and can map its buffers.
enum class Transport : uint8_t { kNetwork, kUnixSocket, kSharedMemory };

// Reached only through Session::Lock.
struct SessionState {
  explicit SessionState(Session& owner);

  uint64_t QueuedCommands() const {
    return scheduler.queued_commands() + memory.queued_commands() + bound_gates;
  }
  // Whether more work may be accepted.
  bool HasRoom() const;

  Session& session;
  ObjectTable objects;
  EventLog events;
  Scheduler scheduler;
  Memory memory;
  Validator validator;
  // Kept for its memory.
  Operation operation;
  // Every device whose worker has not been reaped or found stuck, closed or not.
  std::vector<std::shared_ptr<Device>> running;
  Reports reports{scheduler, running};
  // Those that no copy is using.
  std::vector<std::unique_ptr<Bridge>> bridges;
  // Why the session ended.
  absl::Status ended;
  // Bindings whose targets have not ended. They outlive their gates, so they count as queued.
  uint64_t bound_gates = 0;
  struct Ticket {
    v1::BufferRange range;
    absl::Time expiry;
  };
  // Those not used yet, by their hashes.
  absl::flat_hash_map<std::string, Ticket> tickets;
  bool poll_scheduled = false;
  // Whether the watchdog will look again.
  bool watched = false;

  // Counts attachments; only the latest stream is served.
  uint64_t stream = 0;
  // Called, without the lock, when that stream may have something to do.
  std::shared_ptr<const std::function<void()>> wake_stream;
  Transport stream_transport = Transport::kNetwork;
  bool stream_wants_room = false;
  bool stream_wants_idle = false;
};

class Session : public std::enable_shared_from_this<Session> {
 public:
  // Holds the session. On release it lets everything move that the changes allow, sends to the
  // workers, and wakes whoever waits.
  class Lock {
   public:
    explicit Lock(Session& session) : session_(session) { session.mutex_.lock(); }
    Lock(const Lock&) = delete;
    Lock& operator=(const Lock&) = delete;
    ~Lock() { Release(); }

    SessionState* operator->() const { return &session_.state_; }
    SessionState& operator*() const { return session_.state_; }

    // Releases the session until `done` holds, which must only look. Fails if the call is
    // cancelled or the session ends first, or with a bare ERROR_REASON_TIMEOUT.
    absl::Status Await(const Call& call, absl::FunctionRef<bool()> done,
                       absl::Duration timeout = absl::InfiniteDuration());
    // The same, but it goes on after the session has ended.
    absl::Status AwaitEvenIfEnded(const Call& call, absl::FunctionRef<bool()> done,
                                  absl::Duration timeout = absl::InfiniteDuration())
        ABSL_NO_THREAD_SAFETY_ANALYSIS;

   private:
    // The analysis cannot follow a lock that an object holds from one method to the next.
    void Release() ABSL_NO_THREAD_SAFETY_ANALYSIS;

    Session& session_;
  };

  Session(const Environment& environment, Caller creator, std::string user, uint64_t id,
          std::string name, absl::Duration lease, std::shared_ptr<Account> account);

  const Environment& environment() const { return environment_; }
  uint64_t id() const { return id_; }
  const std::string& name() const { return name_; }
  const Caller& creator() const { return creator_; }
  Tenant& tenant() const { return *creator_.tenant; }
  const SessionLimits& limits() const { return limits_; }
  const std::shared_ptr<Account>& account() const { return account_; }
  // Where its tenant keeps one `kind` of entry, up to `max_bytes`. Empty if nothing is kept.
  std::string CacheFolder(std::string_view kind, uint64_t max_bytes) const;
  RetryCache& retries() { return retries_; }
  WriteLog& writes() { return writes_; }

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
    if (!state_.ended.ok()) return state_.ended;
    const auto found = state_.objects.Find<T>(id);
    if (!found.ok()) return found.status();
    return **found;
  }
  // Runs `task` under the lock after `delay`, if the session still exists.
  Timers::Handle After(absl::Duration delay, absl::AnyInvocable<void(SessionState&)> task);

  void RenewLease();
  // An attached stream keeps the lease, which runs from when it leaves.
  void SetStreamAttached(bool attached);
  // So does a call in progress. BeginCall fails if there are too many.
  absl::Status BeginCall();
  void EndCall();
  absl::Duration LeaseLeft() const;
  // Changes with every batch and call but those that only renew the lease. Nothing while work or
  // a call is in progress.
  std::optional<uint64_t> Activity();

  void Log(absl::LogSeverity severity, std::string_view message) const;
  // For its opening and its end: with its creator's Unix user, or else the address.
  void LogWithOwner(std::string_view message) const;
  v1::SessionInfo Describe();
  // Fails if it has a trace already.
  absl::Status Attach(const std::shared_ptr<Trace>& trace);
  void TrimPools();
  // Fails all pending work with `reason`, and kills the workers. Returns at once.
  void End(const absl::Status& reason);

 private:
  const Environment& environment_;
  const Caller creator_;
  const std::string user_;
  const SessionLimits limits_;
  const uint64_t id_;
  const std::string name_;
  const absl::Duration lease_;
  const absl::Time created_;
  const std::shared_ptr<Account> account_;
  RetryCache retries_;
  WriteLog writes_;
  std::atomic<int64_t> renewed_at_nanos_ = 0;
  std::atomic<bool> stream_attached_ = false;
  std::atomic<uint32_t> calls_ = 0;
  std::atomic<uint64_t> calls_ended_ = 0;

  absl::Mutex mutex_;
  absl::CondVar changed_;
  SessionState state_;
};

}  // namespace acceld::core

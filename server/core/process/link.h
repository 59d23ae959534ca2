// The daemon's end of one worker process. A thread of its own starts the process, reads what it
// says, and reaps it. Nothing that the worker does can block a caller. Thread-safe.
#pragma once

#include <sched.h>

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/time.h"
#include "base/ipc/ring_channel.h"
#include "base/ipc/shared_memory.h"
#include "base/ipc/socket.h"
#include "base/os/file.h"
#include "base/os/process.h"
#include "base/thread_group.h"
#include "server/core/process/output_log.h"
#include "server/core/process/resource_guard.h"
#include "server/protocol/control.pb.h"
#include "server/protocol/wire.h"

namespace acceld::worker {

// A reply that is well formed. Whether it is true is for the listener to judge.
struct Reply {
  std::variant<wire::Progress, wire::Timed, wire::Failed, wire::Allocated, wire::AllocationFailed,
               wire::Memory, wire::ReadResult>
      message;
  absl::Status error;
  // Of a wire::ReadResult.
  std::string data = {};
};

// Called on the link's thread, but OnReplies also from Poll. Returning an error ends the worker.
class Listener {
 public:
  virtual ~Listener() = default;
  // `replies` may be empty: the backlog has shrunk.
  virtual absl::Status OnReplies(std::span<const Reply> replies) = 0;
  virtual absl::Status OnControl(const ControlReply& reply) = 0;
  // The worker has been killed for `cause`, but is still there after the link's patience. It is
  // asked again from time to time, and returns whether to go on waiting.
  virtual bool OnStuck(const absl::Status& cause) = 0;
  // The last call, once the process is gone and its memory with it, or the listener has given up.
  virtual void OnExit(const absl::Status& cause) = 0;
};

class Link {
 public:
  // `threads` and whatever `listener` uses must outlive the worker; see Kill.
  static absl::StatusOr<std::shared_ptr<Link>> Start(const std::string& program,
                                                     const ControlRequest::Open& open,
                                                     absl::Duration patience,
                                                     std::unique_ptr<Listener> listener,
                                                     ThreadGroup& threads);

  // A run of wire messages.
  void Send(std::string_view messages);
  // Bytes sent that do not fit in the ring yet.
  size_t backlog() const { return backlog_.load(std::memory_order_relaxed); }
  // `attachment` is a descriptor that goes with it, or -1.
  absl::Status SendControl(const ControlRequest& request, int attachment = -1);

  // From the first call on, a worker in the sandbox is ended if it takes more of the host's memory
  // than the most that it has been allowed.
  void AllowMemory(uint64_t bytes);

  // Returns at once. OnExit follows, with `cause` unless the worker had ended already.
  void Kill(absl::Status cause);

  // wire::kStagingBytes long. The worker can change it at any time.
  const std::shared_ptr<const SharedMemory>& staging() const { return staging_; }
  // SparseMemory for the buffers that a client on this host can map.
  int mappable_fd() const { return mappable_.get(); }
  // Has all that the worker printed before its last control reply or, by OnExit, its end.
  OutputLog& output() { return printed_; }

  // A thread that is polling anyway can read the replies itself, which saves handing them from
  // core to core. Between BeginPolling and EndPolling the link's thread leaves them to Poll, which
  // returns whether there were any. No lock that the listener takes may be held during Poll.
  void BeginPolling() { pollers_.fetch_add(1); }
  bool Poll();
  void EndPolling();
  // Whether there will never be anything more to poll.
  bool finished() const { return finished_.load(std::memory_order_relaxed); }
  // Whether the worker was ended for taking more of the host than it may.
  bool overstepped() const { return overstepped_.load(); }

  // 0 until the process has started.
  pid_t pid() const { return pid_.load(); }

 private:
  struct Endpoints;

  explicit Link(Endpoints endpoints);

  void Run(const std::string& program, const DriverConfig& driver, absl::Duration patience,
           std::vector<Fd> child_descriptors, Listener& listener);
  // Returns why the worker must be ended, or OK if it ended by itself.
  absl::Status Serve(const Process& process, ResourceGuard& guard, Listener& listener);
  absl::Status Sample(ResourceGuard& guard);
  void SampleAfter(absl::Duration delay) const;
  // The worker is about to have something to do.
  void Rouse();
  // Returns the cause that Kill was given, if any.
  absl::Status TakeWake();
  // OutOfRange once the worker has closed its socket.
  absl::Status HearControl(Listener& listener);
  // Returns what the worker said was wrong, if anything.
  absl::Status StopReceiving(bool drain);
  absl::StatusOr<bool> Exchange() ABSL_EXCLUSIVE_LOCKS_REQUIRED(receive_mutex_);
  absl::Status Decode(uint32_t type, std::string_view body)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(receive_mutex_);
  bool ReadOutput();
  void DrainOutput();

  RingChannel channel_;
  const std::shared_ptr<const SharedMemory> staging_;
  const Fd mappable_;
  const Fd control_;
  const Fd output_;
  const Waker waker_;
  // For the guard; invalid without a sandbox.
  const Fd ticker_;
  OutputLog printed_;
  std::atomic<int> pollers_ = 0;
  std::atomic<bool> said_lost_ = false;
  std::atomic<bool> dozing_ = false;
  std::atomic<bool> finished_ = false;
  std::atomic<bool> overstepped_ = false;
  std::atomic<pid_t> pid_ = 0;
  std::atomic<size_t> backlog_ = 0;
  std::atomic<uint64_t> allowed_bytes_ = 0;

  // Also guards the sending half of `channel_`.
  absl::Mutex mutex_;
  absl::Status kill_cause_ ABSL_GUARDED_BY(mutex_);

  // Also guards the receiving half of `channel_`. Taken before the listener's locks.
  absl::Mutex receive_mutex_;
  // Null unless the worker is being served.
  Listener* listener_ ABSL_GUARDED_BY(receive_mutex_) = nullptr;
  std::vector<Reply> replies_ ABSL_GUARDED_BY(receive_mutex_);
  absl::Status lost_ ABSL_GUARDED_BY(receive_mutex_);
};

}  // namespace acceld::worker

// The daemon's end of one worker process. A thread of its own starts the process, reads what it
// says, and reaps it. Nothing that the worker does can block a caller. Thread-safe.
#pragma once

#include <atomic>
#include <memory>
#include <span>
#include <string>
#include <variant>

#include "absl/synchronization/mutex.h"
#include "base/process.h"
#include "base/ring_channel.h"
#include "base/socket.h"
#include "base/thread_group.h"
#include "server/worker/control.pb.h"
#include "server/worker/wire.h"

namespace acceld::worker {

// A reply that is well formed. Whether it is true is for the listener to judge.
struct Reply {
  std::variant<wire::Progress, wire::Failed, wire::Allocated, wire::AllocationFailed, wire::Memory>
      message;
  absl::Status error;
};

// Called on the link's thread. Returning an error ends the worker.
class Listener {
 public:
  virtual ~Listener() = default;
  // `replies` may be empty: the backlog has shrunk.
  virtual absl::Status OnReplies(std::span<const Reply> replies) = 0;
  virtual absl::Status OnControl(const ControlReply& reply) = 0;
  // The last call, once the process is gone and its memory with it.
  virtual void OnExit(const absl::Status& cause) = 0;
};

class Link {
 public:
  // `threads` and whatever `listener` uses must outlive the worker; see Kill.
  static absl::StatusOr<std::shared_ptr<Link>> Start(const std::string& program,
                                                     const ControlRequest::Open& open,
                                                     std::unique_ptr<Listener> listener,
                                                     ThreadGroup& threads);

  // A run of wire messages.
  void Send(std::string_view messages);
  // Bytes sent that do not fit in the ring yet.
  size_t backlog() const { return backlog_.load(std::memory_order_relaxed); }
  absl::Status SendControl(const ControlRequest& request);

  // Returns at once. OnExit follows, with `cause` unless the worker had ended already.
  void Kill(absl::Status cause);

  // wire::kStagingBytes long. The worker can change it at any time.
  const std::shared_ptr<const SharedMemory>& staging() const { return staging_; }
  // 0 until the process has started.
  pid_t pid() const { return pid_.load(); }

 private:
  struct Endpoints;

  explicit Link(Endpoints endpoints);

  void Run(const std::string& program, std::vector<Fd> child_descriptors, Listener& listener);
  // Returns why the worker must be ended, or OK if it ended by itself.
  absl::Status Serve(const Process& process, Listener& listener);
  absl::StatusOr<bool> Exchange(Listener& listener);
  absl::Status Decode(uint32_t type, std::string_view body);
  bool ReadOutput();

  RingChannel channel_;
  const std::shared_ptr<const SharedMemory> staging_;
  const Fd control_;
  const Fd output_;
  const Waker killed_;
  std::atomic<pid_t> pid_ = 0;
  std::atomic<size_t> backlog_ = 0;

  // Also guards the sending half of `channel_`.
  absl::Mutex mutex_;
  absl::Status kill_cause_ ABSL_GUARDED_BY(mutex_);

  // Only the link's thread uses these.
  std::vector<Reply> replies_;
  absl::Status lost_;
  std::string last_output_;
};

}  // namespace acceld::worker

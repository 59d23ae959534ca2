// How the daemon reaches a worker: messages, bulk bytes and supervision. server/core/process has
// the form with a child process and shared memory, and server/core/testing one within the process.
// Nothing that a worker does can block a caller. Everything here is thread-safe.
#pragma once

#include <sched.h>
#include <sys/types.h>

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <variant>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "base/os/file.h"
#include "server/core/link/output_log.h"
#include "server/protocol/control.pb.h"
#include "server/protocol/wire.h"

namespace acceld::worker {

// A reply that is well formed. Whether it is true is for the listener to judge.
struct Reply {
  std::variant<wire::Progress, wire::Timed, wire::Failed, wire::Allocated, wire::AllocationFailed,
               wire::Memory, wire::ReadResult, wire::WorkspaceWanted, wire::WorkspaceReleased,
               wire::SemaphoreReached>
      message;
  absl::Status error = {};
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
  // The worker has been killed for `cause`, but is still there after the launcher's timeout. This
  // is called again from time to time, and returns whether to go on waiting.
  virtual bool OnStuck(const absl::Status& cause) = 0;
  // The last call, once the worker is gone and its memory with it, or the listener has given up.
  virtual void OnExit(const absl::Status& cause) = 0;
};

// Carries requests to the worker. Its replies go to the Listener.
class MessageChannel {
 public:
  virtual ~MessageChannel() = default;
  // A run of wire messages.
  virtual void Send(std::string_view messages) = 0;
  // Bytes that have been sent, and that the worker has no space for yet.
  virtual size_t backlog() const = 0;
  // `attachment` is a descriptor that goes with it, or -1.
  virtual absl::Status SendControl(const ControlRequest& request, int attachment) = 0;

  // A thread that is polling anyway can read the replies itself, which saves handing them from
  // core to core. Between BeginPolling and EndPolling the link's thread leaves them to Poll, which
  // returns whether there were any. No lock that the listener takes may be held during Poll.
  virtual void BeginPolling() = 0;
  virtual bool Poll() = 0;
  virtual void EndPolling() = 0;
  // Whether there will never be anything more to poll.
  virtual bool finished() const = 0;
};

// The wire::kStagingBytes that uploads and downloads pass through. The worker can change them at
// any time.
struct StagingArea {
  // Keeps the bytes and the descriptor valid.
  std::shared_ptr<const void> owner;
  std::span<char> bytes;
  // For a client on this host, or -1.
  int fd = -1;
};

// The memory that the daemon shares with the worker.
class BulkMemory {
 public:
  virtual ~BulkMemory() = default;
  virtual StagingArea staging() const = 0;
  // SparseMemory for the buffers that a client on this host can map, or -1.
  virtual int mappable_fd() const = 0;
};

// Limits and ends the worker, and keeps what it prints.
class Supervisor {
 public:
  virtual ~Supervisor() = default;
  // From the first call on, a worker in the sandbox is ended if it takes more of the host's memory
  // than the most that it has been allowed.
  virtual void AllowMemory(uint64_t bytes) = 0;
  // Returns at once. OnExit follows, with `cause` unless the worker had ended already.
  virtual void Kill(absl::Status cause) = 0;
  // Has all that the worker printed before its last control reply or, by OnExit, its end.
  virtual OutputLog& output() = 0;
  // Whether the worker was ended for taking more of the host than it may.
  virtual bool limit_exceeded() const = 0;
  // 0 unless it is a process that has started.
  virtual pid_t pid() const = 0;
};

struct Link {
  std::shared_ptr<MessageChannel> messages;
  std::shared_ptr<BulkMemory> bulk;
  std::shared_ptr<Supervisor> supervisor;
};

// A program on another machine, or a browser on this one, that holds a device for workers.
class Agent {
 public:
  virtual ~Agent() = default;
  // Returns at once, with a socket for one worker. That is killed when the agent is gone.
  virtual absl::StatusOr<Fd> Connect(std::weak_ptr<Supervisor> worker) = 0;
};

class Launcher {
 public:
  virtual ~Launcher() = default;
  // The listener may be called before this returns, but on another thread. Whatever it uses must
  // last until its OnExit.
  virtual absl::StatusOr<Link> Start(const ControlRequest::Open& open,
                                     std::unique_ptr<Listener> listener) = 0;
};

}  // namespace acceld::worker

// The client's end of the shared-memory transport. base/ipc/shared_memory_transport.h has the
// protocol. Whatever fails here has a slower way over gRPC. Thread-safe.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <utility>

#include "absl/base/thread_annotations.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "acceld/internal/attachment.h"
#include "acceld/internal/endpoint.h"
#include "base/ipc/shared_memory.h"
#include "base/ipc/shared_memory_transport.h"
#include "base/os/file.h"

namespace acceld::internal {

// The memory of a mapping, as the worker had it when it was mapped.
struct SharedMapping {
  // A session is parked only after its stream has ended, and then resumes with other memory.
  bool IsStillShared() const;

  MemoryWindow window;
  // Of the stream at that time.
  std::shared_ptr<const Fd> doorbell;
};

class SharedMemoryTransport {
 public:
  // Null unless `endpoint` is a Unix socket.
  static std::unique_ptr<SharedMemoryTransport> Find(const Endpoint& endpoint,
                                                     std::string_view session_token);

  SharedMemoryTransport(std::string socket, std::string tokens)
      : socket_(std::move(socket)), tokens_(std::move(tokens)) {}

  // Null if nobody listens. Unless it `may_resume` the session, the daemon must answer soon.
  std::unique_ptr<Attachment> Attach(bool may_resume);
  // For a mapping that has `size` bytes, while the stream is attached through this.
  absl::StatusOr<SharedMapping> Map(uint64_t mapping, uint64_t size);

  // A connection that has had the request.
  absl::StatusOr<Fd> Ask(const shm::Request& request) const;

 private:
  // The daemon's main one.
  const std::string socket_;
  const std::string tokens_;
  absl::Mutex mutex_;
  // Of the latest attachment.
  std::weak_ptr<const Fd> doorbell_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace acceld::internal

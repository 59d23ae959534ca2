// The client's end of the shared-memory transport. base/ipc/shared_memory_transport.h has the
// protocol. Whatever fails here has a slower way over gRPC. Thread-safe.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <utility>

#include "absl/status/statusor.h"
#include "acceld/internal/connection.h"
#include "acceld/internal/endpoint.h"
#include "base/ipc/shared_memory.h"
#include "base/ipc/shared_memory_transport.h"
#include "base/os/file.h"

namespace acceld::internal {

class SharedMemoryTransport {
 public:
  // Null unless `endpoint` is a Unix socket with its daemon's shared-memory socket beside it.
  static std::unique_ptr<SharedMemoryTransport> Find(const Endpoint& endpoint,
                                                     std::string_view session_token);

  SharedMemoryTransport(std::string path, std::string tokens)
      : path_(std::move(path)), tokens_(std::move(tokens)) {}

  absl::StatusOr<std::unique_ptr<BatchTransport>> Attach() const;
  // The very memory of a mapping, which has `size` bytes.
  absl::StatusOr<MemoryWindow> Map(uint64_t mapping, uint64_t size) const;

 private:
  struct Grant {
    Fd socket;
    Fd memory;
    uint64_t offset = 0;
  };

  absl::StatusOr<Grant> Ask(const shm::Request& request) const;

  const std::string path_;
  const std::string tokens_;
};

}  // namespace acceld::internal

// Serves the shared-memory transport, whose sockets lie beside the gRPC server's Unix sockets.
// base/ipc/shared_memory_transport.h has the protocol. Each connection has a thread. Thread-safe.
#pragma once

#include <utility>

#include "absl/status/status.h"
#include "base/os/file.h"
#include "base/thread_group.h"
#include "server/core/core.h"
#include "server/rpc/calls/call_observer.h"
#include "server/rpc/connections/connections.h"

namespace acceld::rpc {

class SharedMemoryServer {
 public:
  SharedMemoryServer(core::Core& core, Connections& connections, CallObserver observer)
      : core_(core), connections_(connections), observer_(std::move(observer)) {}
  SharedMemoryServer(const SharedMemoryServer&) = delete;
  SharedMemoryServer& operator=(const SharedMemoryServer&) = delete;
  // Stop the core first: that is what ends the connections.
  ~SharedMemoryServer() { threads_.Join(); }

  void Accept(Fd socket);

 private:
  absl::Status Serve(Connections::Call& call, Fd socket);

  core::Core& core_;
  Connections& connections_;
  const CallObserver observer_;
  ThreadGroup threads_;
};

}  // namespace acceld::rpc

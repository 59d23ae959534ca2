// Serves clients on this host that come beside the gRPC server's Unix sockets. base/local_lane.h
// has the protocol. Each connection has a thread. Thread-safe.
#pragma once

#include <atomic>

#include "base/socket.h"
#include "base/thread_group.h"
#include "server/core/core.h"

namespace acceld::rpc {

class LaneServer {
 public:
  explicit LaneServer(core::Core& core) : core_(core) {}
  LaneServer(const LaneServer&) = delete;
  LaneServer& operator=(const LaneServer&) = delete;
  // Stop the core first: that is what ends the lanes.
  ~LaneServer() { threads_.Join(); }

  void Accept(Fd socket);

 private:
  absl::Status Serve(Fd socket);

  core::Core& core_;
  // Connections that have not named a session yet.
  std::atomic<int> strangers_ = 0;
  ThreadGroup threads_;
};

}  // namespace acceld::rpc

// Listens for clients on this host, beside the gRPC server's Unix sockets. base/local_lane.h has
// the protocol. Each connection has a thread.
#pragma once

#include <atomic>
#include <memory>
#include <string>
#include <vector>

#include "base/socket.h"
#include "base/thread_group.h"
#include "server/core/core.h"

namespace acceld::rpc {

class LaneServer {
 public:
  // `addresses` are the gRPC server's. A lane that cannot be had is logged, and clients do without.
  static absl::StatusOr<std::unique_ptr<LaneServer>> Start(
      core::Core& core, const std::vector<std::string>& addresses);

  LaneServer(core::Core& core, Waker stopping) : core_(core), stopping_(std::move(stopping)) {}
  LaneServer(const LaneServer&) = delete;
  LaneServer& operator=(const LaneServer&) = delete;
  // Stop the core first: that is what ends the lanes.
  ~LaneServer();

 private:
  void AcceptAll();
  absl::Status Serve(Fd socket);

  core::Core& core_;
  const Waker stopping_;
  std::vector<std::pair<std::string, Fd>> listeners_;
  // Connections that have not named a session yet.
  std::atomic<int> strangers_ = 0;
  ThreadGroup threads_;
};

}  // namespace acceld::rpc

// Tells whose a gRPC call is, from its token, its certificate or the user of its Unix socket.
// Thread-safe.
#pragma once

#include <grpcpp/server.h>
#include <grpcpp/server_context.h>

#include "absl/container/flat_hash_map.h"
#include "absl/synchronization/mutex.h"
#include "base/file.h"
#include "server/core/tenants.h"

namespace acceld::rpc {

class Doorkeeper {
 public:
  explicit Doorkeeper(const core::Tenants& tenants) : tenants_(tenants) {}

  // Hands `server` a connection to a Unix socket, and remembers its user. gRPC cannot tell that.
  void Admit(grpc::Server& server, Fd socket);
  absl::StatusOr<core::Caller> Identify(const grpc::ServerContext& context) const;
  // Whether the call came through Admit.
  static bool IsLocal(const grpc::ServerContext& context);

 private:
  const core::Tenants& tenants_;
  mutable absl::Mutex mutex_;
  // By descriptor number, which is how gRPC names such a peer. A call can outlast its connection,
  // so a number that one user has had is never given to another.
  absl::flat_hash_map<int, uid_t> users_ ABSL_GUARDED_BY(mutex_);
  absl::flat_hash_map<uid_t, int> numbers_taken_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace acceld::rpc

// Hands connections to gRPC, and tells whose each call is: from its token, its certificate or its
// connection's Unix user. Thread-safe.
#pragma once

#include <grpcpp/server.h>
#include <grpcpp/server_builder.h>
#include <grpcpp/server_context.h>

#include <atomic>
#include <memory>
#include <utility>

#include "absl/functional/any_invocable.h"
#include "absl/status/statusor.h"
#include "base/os/file.h"
#include "server/config/tls_files.h"
#include "server/core/tenancy/tenants.h"
#include "server/rpc/connections/connections.h"
#include "server/rpc/threads/thread_pool.h"

namespace acceld::rpc {

class Authenticator {
 public:
  // A gRPC call's place among the connections. It must not outlast `context`.
  class Call : public Connections::Call {
   public:
    Call(const Authenticator& authenticator, grpc::ServerContextBase& context);

    absl::StatusOr<core::Caller> Authenticate();

   private:
    const Authenticator& authenticator_;
    const grpc::ServerContextBase& context_;
  };

  Authenticator(Connections& connections, std::shared_ptr<config::ClientAuthorities> authorities)
      : connections_(connections), authorities_(std::move(authorities)) {}

  void AdmitUnixSocket(grpc::Server& server, Fd socket);
  void AdmitTcp(grpc::Server& server, Fd socket);
  void AdmitTls(grpc::experimental::ExternalConnectionAcceptor& acceptor, Fd socket);
  // Closes the connections that are waiting. Call it after the last of those, and before the server
  // shuts down.
  void Stop();

 private:
  // Runs `admit` now, or on another thread once the peer's backlog has gone.
  void AdmitAfterBacklog(Fd socket, Peer peer, absl::AnyInvocable<void(Fd, Peer)> admit);
  void HandOver(grpc::Server& server, Fd socket, Peer peer);

  Connections& connections_;
  const std::shared_ptr<config::ClientAuthorities> authorities_;
  std::atomic<bool> stopping_ = false;
  ThreadPool delayed_{1};
};

}  // namespace acceld::rpc

// Hands connections to gRPC, and tells whose each call is: from its token, its certificate or its
// connection's Unix user. Thread-safe.
#pragma once

#include <grpcpp/server.h>
#include <grpcpp/server_builder.h>
#include <grpcpp/server_context.h>

#include <memory>

#include "base/file.h"
#include "server/config/tls_files.h"
#include "server/rpc/connections.h"

namespace acceld::rpc {

class Doorkeeper {
 public:
  // A gRPC call's place among the connections. It must not outlast `context`.
  class Call : public Connections::Call {
   public:
    Call(const Doorkeeper& doorkeeper, grpc::ServerContextBase& context);

    absl::StatusOr<core::Caller> Authenticate();

   private:
    const Doorkeeper& doorkeeper_;
    const grpc::ServerContextBase& context_;
  };

  Doorkeeper(Connections& connections, std::shared_ptr<config::ClientAuthorities> authorities)
      : connections_(connections), authorities_(std::move(authorities)) {}

  // Counts the calls to everything but the Acceld service as unauthenticated: health, reflection
  // and methods that do not exist.
  void CountOtherServices(grpc::ServerBuilder& builder) const;

  // For the one thread that accepts connections.
  void AdmitUnixSocket(grpc::Server& server, Fd socket);
  void AdmitTcp(grpc::Server& server, Fd socket);
  void AdmitTls(grpc::experimental::ExternalConnectionAcceptor& acceptor, Fd socket);

 private:
  void AdmitWithoutTls(grpc::Server& server, Fd socket, Peer peer);

  Connections& connections_;
  const std::shared_ptr<config::ClientAuthorities> authorities_;
};

}  // namespace acceld::rpc

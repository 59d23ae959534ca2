// The gRPC server: the Acceld service, health and reflection. This header hides gRPC.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "acceld/v1/session.pb.h"
#include "base/api/errors.h"
#include "base/os/file.h"
#include "server/config/tls_files.h"
#include "server/core/core.h"
#include "server/core/tenancy/tenants.h"
#include "server/rpc/calls/call_observer.h"

namespace acceld::rpc {

struct Endpoints {
  // Each is "host:port" or "unix:path".
  std::vector<std::string> addresses;
  // For all but the Unix sockets.
  std::optional<config::TlsFiles> tls;
  // Whether every user of the host may connect to those.
  bool for_all_users = false;
  // Sockets that listen already, for some of the addresses and their shared-memory transports.
  std::map<std::string, Fd> inherited;
  // The daemons that SendBuffer may reach, as a client would list them.
  std::string peers;
  // Answers CreateAttachToken.
  std::function<absl::StatusOr<v1::AttachToken>(const core::Caller&)> attach =
      [](const core::Caller&) { return Unsupported("attaching is off"); };
};

class Server {
 public:
  // `core` outlives the server.
  static absl::StatusOr<std::unique_ptr<Server>> Start(core::Core& core, Endpoints endpoints,
                                                       CallObserver observer);
  // Stop the core first, so that calls end with a reason instead of being cut off.
  virtual ~Server() = default;

  // As given, but with the real port in place of 0.
  virtual const std::vector<std::string>& addresses() const = 0;
  // For a server that has TLS. Call it before Core::Reload, so that the core knows which clients'
  // certificates have lost their authority.
  virtual void ReplaceTls(config::TlsFiles files) = 0;
  // After Core::Reload: ends the calls and connections of those whom it has revoked.
  virtual void DropRevoked() = 0;
  // Closes every connection, which ends even the calls of clients that have stopped reading.
  virtual void Disconnect() = 0;
};

// See TuneProcessForGrpc.
void TuneProcess();

}  // namespace acceld::rpc

#include "server/rpc/server.h"

#include <grpcpp/resource_quota.h>
#include <grpcpp/server_builder.h>
#include <sys/socket.h>

#include <chrono>
#include <climits>
#include <cstddef>
#include <map>
#include <thread>
#include <utility>

#include "absl/log/log.h"
#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "base/api/errors.h"
#include "base/grpc/grpc_support.h"
#include "base/ipc/shared_memory_transport.h"
#include "base/os/peer_user.h"
#include "base/status_macros.h"
#include "base/text.h"
#include "server/config/address.h"
#include "server/rpc/calls/authenticator.h"
#include "server/rpc/calls/dispatcher.h"
#include "server/rpc/calls/tls.h"
#include "server/rpc/connections/connections.h"
#include "server/rpc/connections/listeners.h"
#include "server/rpc/connections/tcp.h"
#include "server/rpc/execute.h"
#include "server/rpc/health.h"
#include "server/rpc/peers.h"
#include "server/rpc/reflection.h"
#include "server/rpc/service.h"
#include "server/rpc/shared_memory/server.h"

namespace acceld::rpc {
namespace {

// For LoadProgram; batches and chunks have lower limits of their own.
constexpr int kMaxRequestBytes = 65 * kMiB;
// So that proxies do not take a connection for idle. Clients may ping more often.
constexpr int kKeepaliveMillis = 30'000;
// What gRPC holds of messages that nothing has read yet. Beyond it, it ends calls to free memory.
constexpr size_t kMaxBufferedBytes = 4 * kGiB;
constexpr int kMaxCallsOnConnection = 2048;

void Configure(grpc::ServerBuilder& builder) {
  builder.SetMaxReceiveMessageSize(kMaxRequestBytes);

  builder.AddChannelArgument(GRPC_ARG_ENABLE_CHANNELZ, 0);
  builder.SetResourceQuota(grpc::ResourceQuota().Resize(kMaxBufferedBytes));
  builder.AddChannelArgument(GRPC_ARG_MAX_CONCURRENT_STREAMS, kMaxCallsOnConnection);
  builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIME_MS, kKeepaliveMillis);
  // A client that is stopped answers neither pings nor settings. With this, gRPC waits for ever for
  // both, and it is left to TCP to find a host that has vanished.
  builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIMEOUT_MS, INT_MAX);
  builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_PERMIT_WITHOUT_CALLS, 1);
  builder.AddChannelArgument(GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0);
  builder.AddChannelArgument(GRPC_ARG_HTTP2_MIN_RECV_PING_INTERVAL_WITHOUT_DATA_MS, 1000);
}

class GrpcServer final : public Server {
 public:
  GrpcServer(core::Core& core, const Endpoints& endpoints, CallObserver observer)
      : core_(core),
        connections_(core.tenants()),
        authenticator_(connections_, authorities_),
        peers_(endpoints.peers, endpoints.tls ? endpoints.tls->peer_ca : ""),
        dispatcher_(authenticator_),
        service_(CreateService(core, dispatcher_, peers_, endpoints, observer)),
        reflection_(dispatcher_),
        shared_memory_(core, connections_, std::move(observer)) {
    AddHealthService(core, dispatcher_);
  }

  ~GrpcServer() override {
    listeners_ = nullptr;
    authenticator_.Stop();
    if (server_ == nullptr) return;
    server_->Shutdown(std::chrono::system_clock::now() + std::chrono::seconds(1));
    stream_thread_.join();
    dispatcher_.Stop();
  }

  absl::Status Start(Endpoints& endpoints) {
    grpc::ServerBuilder builder;
    Configure(builder);
    Reflection::LeaveOutOf(builder);
    if (endpoints.tls) UseTls(builder, *endpoints.tls);
    ASSIGN_OR_RETURN(listeners_, Listeners::Create(endpoints.for_all_users));
    addresses_ = endpoints.addresses;
    for (std::string& address : addresses_) {
      if (const std::string path(shm::SocketPath(address)); !path.empty()) {
        RETURN_IF_ERROR(ListenLocally(path, endpoints.inherited));
      } else if (auto socket = endpoints.inherited.extract(address)) {
        AdoptPort(std::move(socket.mapped()));
      } else {
        ASSIGN_OR_RETURN(address, OpenPort(address));
      }
    }
    core_.sessions().SetAddresses(addresses_);
    builder.RegisterService(service_.get());
    dispatcher_.Register(builder);
    queue_ = builder.AddCompletionQueue();
    server_ = builder.BuildAndStart();
    if (server_ == nullptr) return Unavailable("cannot start the gRPC server");
    stream_thread_ = std::thread(
        [this] { ServeStreams(core_, authenticator_, *service_, dispatcher_, *queue_); });
    listeners_->Start();
    return absl::OkStatus();
  }

  const std::vector<std::string>& addresses() const override { return addresses_; }

  void ReplaceTls(config::TlsFiles files) override {
    peers_.Trust(files.peer_ca);
    // In this order, a handshake never has older authorities than its connection has noted.
    if (tls_) tls_->Replace(files);
    authorities_->Replace(files.client_ca);
  }

  void DropRevoked() override { connections_.DropRevoked(); }
  void Disconnect() override { connections_.DropAll(); }

 private:
  void UseTls(grpc::ServerBuilder& builder, const config::TlsFiles& files) {
    using Kind = grpc::ServerBuilder::experimental_type::ExternalConnectionType;
    authorities_->Replace(files.client_ca);
    tls_acceptor_ = builder.experimental().AddExternalConnectionAcceptor(
        Kind::FROM_FD, tls_.emplace(files).NewCredentials());
  }

  // Returns the address with its real port.
  absl::StatusOr<std::string> OpenPort(const std::string& address) {
    ASSIGN_OR_RETURN(const config::HostPort wanted, config::ParseHostPort(address));
    auto sockets = ListenOnPort(wanted.host, wanted.port);
    if (!sockets.ok())
      return Unavailable("cannot listen on ", address, ": ", sockets.status().message());
    const int port = LocalEnd(sockets->front().get()).value_or(TcpEnd()).port;
    for (Fd& socket : *sockets) AdoptPort(std::move(socket));
    return absl::StrCat(address.substr(0, address.rfind(':') + 1), port);
  }

  // gRPC does not accept connections itself, as it could then not say whose they are, or end one.
  void AdoptPort(Fd listener) {
    listeners_->Adopt(std::move(listener), [this](Fd socket) {
      if (tls_acceptor_ != nullptr) {
        authenticator_.AdmitTls(*tls_acceptor_, std::move(socket));
      } else {
        authenticator_.AdmitTcp(*server_, std::move(socket));
      }
    });
  }

  absl::Status ListenLocally(const std::string& path, std::map<std::string, Fd>& inherited) {
    const auto listen = [&](const std::string& at, int type, Listeners::Handler handler) {
      auto socket = inherited.extract("unix:" + at);
      if (!socket) return listeners_->Add(at, type, std::move(handler));
      listeners_->Adopt(std::move(socket.mapped()), std::move(handler));
      return absl::OkStatus();
    };
    const absl::Status listening = listen(path, SOCK_STREAM, [this](Fd socket) {
      authenticator_.AdmitUnixSocket(*server_, std::move(socket));
    });
    if (!listening.ok()) return Unavailable("cannot listen on unix:", listening.message());
    const absl::Status transport =
        listen(shm::TransportPath(path), SOCK_SEQPACKET,
               [this](Fd socket) { shared_memory_.Accept(std::move(socket)); });
    // Clients do without.
    LOG_IF(WARNING, !transport.ok())
        << path << " has no shared-memory transport: " << transport.message();
    return absl::OkStatus();
  }

  core::Core& core_;
  const std::shared_ptr<config::ClientAuthorities> authorities_ =
      std::make_shared<config::ClientAuthorities>();
  Connections connections_;
  Authenticator authenticator_;
  std::optional<Tls> tls_;
  Peers peers_;
  Dispatcher dispatcher_;
  const std::unique_ptr<Service> service_;
  Reflection reflection_;
  SharedMemoryServer shared_memory_;
  std::unique_ptr<grpc::ServerCompletionQueue> queue_;
  std::unique_ptr<grpc::Server> server_;
  std::unique_ptr<grpc::experimental::ExternalConnectionAcceptor> tls_acceptor_;
  std::vector<std::string> addresses_;
  std::thread stream_thread_;
  std::unique_ptr<Listeners> listeners_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Server>> Server::Start(core::Core& core, Endpoints endpoints,
                                                      CallObserver observer) {
  auto server = std::make_unique<GrpcServer>(core, endpoints, std::move(observer));
  if (absl::Status status = server->Start(endpoints); !status.ok()) return status;
  return server;
}

void TuneProcess() { TuneProcessForGrpc(); }

}  // namespace acceld::rpc

#include "server/rpc/server.h"

#include <grpcpp/ext/proto_server_reflection_plugin.h>
#include <grpcpp/resource_quota.h>
#include <grpcpp/server_builder.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>

#include <chrono>
#include <map>
#include <thread>

#include "absl/cleanup/cleanup.h"
#include "absl/log/log.h"
#include "absl/time/clock.h"
#include "base/grpc_support.h"
#include "base/local_lane.h"
#include "base/status_macros.h"
#include "grpc/health/v1/health.grpc.pb.h"
#include "server/rpc/execute.h"
#include "server/rpc/lane_server.h"
#include "server/rpc/listeners.h"
#include "server/rpc/service.h"
#include "server/rpc/tls.h"

namespace acceld::rpc {
namespace {

using grpc::health::v1::HealthCheckRequest;
using grpc::health::v1::HealthCheckResponse;

// For LoadProgram; batches and chunks have lower limits of their own.
constexpr int kMaxRequestBytes = 65 * kMiB;
// A call that blocks takes a thread. Beyond this, gRPC refuses new ones with RESOURCE_EXHAUSTED.
constexpr int kMaxThreads = 4096;
constexpr int kMaxHealthWatchers = 256;
// So that a dead peer is noticed. Clients may ping more often.
constexpr int kKeepaliveMillis = 30'000;
// What gRPC holds of messages that nothing has read yet. Beyond it, it ends calls to make room.
constexpr size_t kMaxBufferedBytes = 4 * kGiB;
constexpr int kMaxCallsOnConnection = 2048;
constexpr int kMaxConnections = 16384;

class Health final : public grpc::health::v1::Health::Service {
 public:
  explicit Health(const core::Core& core) : core_(core) {}

  grpc::Status Check(grpc::ServerContext*, const HealthCheckRequest* request,
                     HealthCheckResponse* response) override {
    response->set_status(StatusOf(request->service()));
    if (response->status() != HealthCheckResponse::SERVICE_UNKNOWN) return grpc::Status::OK;
    return {grpc::StatusCode::NOT_FOUND, "unknown service"};
  }

  grpc::Status Watch(grpc::ServerContext* context, const HealthCheckRequest* request,
                     grpc::ServerWriter<HealthCheckResponse>* writer) override {
    // Each takes a thread, and needs no credentials.
    const absl::Cleanup leave = [this] { --watchers_; };
    if (++watchers_ > kMaxHealthWatchers)
      return {grpc::StatusCode::RESOURCE_EXHAUSTED, "too many watchers"};
    HealthCheckResponse response;
    for (bool last = false; !last && !context->IsCancelled();) {
      last = core_.stopping();
      if (const auto status = StatusOf(request->service()); status != response.status()) {
        response.set_status(status);
        writer->Write(response);
      }
      if (!last) absl::SleepFor(core::Call::kCheckInterval);
    }
    return grpc::Status::OK;
  }

 private:
  HealthCheckResponse::ServingStatus StatusOf(std::string_view service) const {
    if (service == BootService(core_.boot_id())) return HealthCheckResponse::SERVING;
    bool healthy = core_.ready();
    if (!service.empty() && service != v1::Acceld::service_full_name()) {
      const auto& devices = core_.catalog().devices();
      const auto device = std::ranges::find(
          devices, service, [](const auto& each) -> std::string_view { return each.info.name(); });
      if (device == devices.end()) return HealthCheckResponse::SERVICE_UNKNOWN;
      healthy = healthy && !core_.quarantine().Holds(device->info);
    }
    return healthy ? HealthCheckResponse::SERVING : HealthCheckResponse::NOT_SERVING;
  }

  const core::Core& core_;
  std::atomic<int> watchers_ = 0;
};

void Configure(grpc::ServerBuilder& builder) {
  builder.SetMaxReceiveMessageSize(kMaxRequestBytes);

  builder.AddChannelArgument(GRPC_ARG_ENABLE_CHANNELZ, 0);
  builder.SetResourceQuota(
      grpc::ResourceQuota().SetMaxThreads(kMaxThreads).Resize(kMaxBufferedBytes));
  builder.AddChannelArgument(GRPC_ARG_MAX_CONCURRENT_STREAMS, kMaxCallsOnConnection);
  builder.AddChannelArgument(GRPC_ARG_MAX_ALLOWED_INCOMING_CONNECTIONS, kMaxConnections);
  builder.SetSyncServerOption(grpc::ServerBuilder::MAX_POLLERS, 8);
  // A second daemon on the port must fail, not take half of the connections.
  builder.AddChannelArgument(GRPC_ARG_ALLOW_REUSEPORT, 0);
  builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIME_MS, kKeepaliveMillis);
  builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_PERMIT_WITHOUT_CALLS, 1);
  builder.AddChannelArgument(GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0);
  builder.AddChannelArgument(GRPC_ARG_HTTP2_MIN_RECV_PING_INTERVAL_WITHOUT_DATA_MS, 1000);
}

class GrpcServer final : public Server {
 public:
  GrpcServer(core::Core& core, const Endpoints& endpoints, CallObserver observer)
      : core_(core),
        doorkeeper_(core.tenants()),
        peers_(endpoints.peers, endpoints.tls ? endpoints.tls->peer_ca : ""),
        service_(CreateService(core, doorkeeper_, peers_, std::move(observer))),
        health_(core),
        lanes_(core) {}

  ~GrpcServer() override {
    listeners_ = nullptr;
    if (server_ == nullptr) return;
    server_->Shutdown(std::chrono::system_clock::now() + std::chrono::seconds(1));
    stream_thread_.join();
  }

  absl::Status Start(Endpoints& endpoints) {
    grpc::reflection::InitProtoReflectionServerBuilderPlugin();
    grpc::ServerBuilder builder;
    Configure(builder);
    if (endpoints.tls) tls_.emplace(*endpoints.tls);
    ASSIGN_OR_RETURN(listeners_, Listeners::Create(endpoints.for_all_users));
    addresses_ = endpoints.addresses;
    std::map<std::string*, int> ports;
    for (std::string& address : addresses_) {
      if (const std::string path(lane::SocketPath(address)); !path.empty()) {
        RETURN_IF_ERROR(ListenLocally(path, endpoints.inherited));
      } else if (auto socket = endpoints.inherited.extract(address)) {
        AdoptPort(builder, std::move(socket.mapped()));
      } else {
        builder.AddListeningPort(address, NewCredentials(), &ports[&address]);
      }
    }
    builder.RegisterService(service_.get()).RegisterService(&health_);
    queue_ = builder.AddCompletionQueue();
    server_ = builder.BuildAndStart();
    for (const auto& [address, port] : ports) {
      if (port == 0) {
        return Unavailable("cannot listen on ", *address,
                           ": it is in use, not allowed, or not an address of this host");
      }
      *address = absl::StrCat(address->substr(0, address->rfind(':') + 1), port);
    }
    if (server_ == nullptr) return Unavailable("cannot start the gRPC server");
    stream_thread_ = std::thread([this] { ServeStreams(core_, doorkeeper_, *service_, *queue_); });
    listeners_->Start();
    return absl::OkStatus();
  }

  const std::vector<std::string>& addresses() const override { return addresses_; }

  void ReplaceTls(config::TlsFiles files) override {
    peers_.Trust(files.peer_ca);
    if (tls_) tls_->Replace(std::move(files));
  }

 private:
  std::shared_ptr<grpc::ServerCredentials> NewCredentials() {
    return tls_ ? tls_->NewCredentials() : grpc::InsecureServerCredentials();
  }

  void AdoptPort(grpc::ServerBuilder& builder, Fd listener) {
    using Kind = grpc::ServerBuilder::experimental_type::ExternalConnectionType;
    const std::shared_ptr<grpc::experimental::ExternalConnectionAcceptor> acceptor =
        builder.experimental().AddExternalConnectionAcceptor(Kind::FROM_FD, NewCredentials());
    const int number = listener.get();
    listeners_->Adopt(std::move(listener), [acceptor, number](Fd socket) {
      const int on = 1;
      setsockopt(socket.get(), IPPROTO_TCP, TCP_NODELAY, &on, sizeof(on));
      grpc::experimental::ExternalConnectionAcceptor::NewConnectionParameters connection{
          .listener_fd = number, .fd = socket.Release()};
      acceptor->HandleNewConnection(&connection);
    });
  }

  absl::Status ListenLocally(const std::string& path, std::map<std::string, Fd>& inherited) {
    const auto listen = [&](const std::string& at, int type, Listeners::Handler handler) {
      auto socket = inherited.extract("unix:" + at);
      if (!socket) return listeners_->Add(at, type, std::move(handler));
      listeners_->Adopt(std::move(socket.mapped()), std::move(handler));
      return absl::OkStatus();
    };
    const absl::Status listening = listen(
        path, SOCK_STREAM, [this](Fd socket) { doorkeeper_.Admit(*server_, std::move(socket)); });
    if (!listening.ok()) return Unavailable("cannot listen on unix:", listening.message());
    const absl::Status lane = listen(lane::LanePath(path), SOCK_SEQPACKET,
                                     [this](Fd socket) { lanes_.Accept(std::move(socket)); });
    // Clients do without.
    LOG_IF(WARNING, !lane.ok()) << path << " has no shared-memory lane: " << lane.message();
    return absl::OkStatus();
  }

  core::Core& core_;
  Doorkeeper doorkeeper_;
  std::optional<Tls> tls_;
  Peers peers_;
  const std::unique_ptr<Service> service_;
  Health health_;
  LaneServer lanes_;
  std::unique_ptr<grpc::ServerCompletionQueue> queue_;
  std::unique_ptr<grpc::Server> server_;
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

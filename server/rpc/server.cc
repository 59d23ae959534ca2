#include "server/rpc/server.h"

#include <grpcpp/ext/proto_server_reflection_plugin.h>
#include <grpcpp/resource_quota.h>
#include <grpcpp/server_builder.h>

#include <chrono>
#include <thread>

#include "absl/time/clock.h"
#include "base/grpc_support.h"
#include "base/status_macros.h"
#include "grpc/health/v1/health.grpc.pb.h"
#include "server/rpc/execute.h"
#include "server/rpc/lane_server.h"
#include "server/rpc/service.h"

namespace acceld::rpc {
namespace {

using grpc::health::v1::HealthCheckRequest;
using grpc::health::v1::HealthCheckResponse;

// For LoadProgram; batches and chunks have lower limits of their own.
constexpr int kMaxRequestBytes = 65 * kMiB;
// A call that blocks takes a thread. Beyond this, gRPC refuses new ones with RESOURCE_EXHAUSTED.
constexpr int kMaxThreads = 4096;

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
    if (!service.empty() && service != v1::Acceld::service_full_name()) {
      return HealthCheckResponse::SERVICE_UNKNOWN;
    }
    return core_.stopping() ? HealthCheckResponse::NOT_SERVING : HealthCheckResponse::SERVING;
  }

  const core::Core& core_;
};

void Configure(grpc::ServerBuilder& builder) {
  builder.SetMaxReceiveMessageSize(kMaxRequestBytes);

  builder.AddChannelArgument(GRPC_ARG_ENABLE_CHANNELZ, 0);
  builder.SetResourceQuota(grpc::ResourceQuota().SetMaxThreads(kMaxThreads));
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
  GrpcServer(core::Core& core, CallObserver observer)
      : core_(core), service_(CreateService(core, std::move(observer))), health_(core) {}

  ~GrpcServer() override {
    if (server_ == nullptr) return;
    lanes_ = nullptr;
    server_->Shutdown(std::chrono::system_clock::now() + std::chrono::seconds(1));
    stream_thread_.join();
  }

  absl::Status Start(const std::vector<std::string>& addresses) {
    grpc::reflection::InitProtoReflectionServerBuilderPlugin();
    grpc::ServerBuilder builder;
    Configure(builder);
    std::vector<int> ports(addresses.size());
    for (size_t i = 0; i < addresses.size(); ++i) {
      builder.AddListeningPort(addresses[i], grpc::InsecureServerCredentials(), &ports[i]);
    }
    builder.RegisterService(service_.get()).RegisterService(&health_);
    queue_ = builder.AddCompletionQueue();
    server_ = builder.BuildAndStart();
    if (server_ == nullptr) {
      const auto failed =
          std::min<size_t>(std::ranges::find(ports, 0) - ports.begin(), ports.size() - 1);
      return Unavailable("cannot listen on ", addresses[failed],
                         ": it is in use, not allowed, or not an address of this host");
    }
    for (size_t i = 0; i < addresses.size(); ++i) {
      const std::string& address = addresses[i];
      addresses_.push_back(address.starts_with("unix:")
                               ? address
                               : absl::StrCat(address.substr(0, address.rfind(':') + 1), ports[i]));
    }
    stream_thread_ = std::thread([this] { ServeStreams(core_, *service_, *queue_); });
    ASSIGN_OR_RETURN(lanes_, LaneServer::Start(core_, addresses));
    return absl::OkStatus();
  }

  const std::vector<std::string>& addresses() const override { return addresses_; }

 private:
  core::Core& core_;
  const std::unique_ptr<Service> service_;
  Health health_;
  std::unique_ptr<grpc::ServerCompletionQueue> queue_;
  std::unique_ptr<grpc::Server> server_;
  std::vector<std::string> addresses_;
  std::thread stream_thread_;
  std::unique_ptr<LaneServer> lanes_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Server>> Server::Start(core::Core& core,
                                                      const std::vector<std::string>& addresses,
                                                      CallObserver observer) {
  auto server = std::make_unique<GrpcServer>(core, std::move(observer));
  if (absl::Status status = server->Start(addresses); !status.ok()) return status;
  return server;
}

void TuneProcess() { TuneProcessForGrpc(); }

}  // namespace acceld::rpc

#include "server/rpc/health.h"

#include "acceld/v1/service.grpc.pb.h"
#include "grpc/health/v1/health.grpc.pb.h"
#include "server/rpc/peers.h"

namespace acceld::rpc {
namespace {

using grpc::health::v1::HealthCheckRequest;
using grpc::health::v1::HealthCheckResponse;

// Its methods read their own requests. Otherwise gRPC would hold a call that never finishes its
// request, where nothing counts it.
class Health final : public grpc::health::v1::Health::StreamedService {
 public:
  Health(const core::Core& core, const Doorkeeper& doorkeeper)
      : core_(core), doorkeeper_(doorkeeper) {}

  grpc::Status StreamedCheck(
      grpc::ServerContext*,
      grpc::ServerUnaryStreamer<HealthCheckRequest, HealthCheckResponse>* stream) override {
    HealthCheckRequest request;
    if (!stream->Read(&request)) return NoRequest();
    HealthCheckResponse response;
    response.set_status(StatusOf(request.service()));
    if (response.status() == HealthCheckResponse::SERVICE_UNKNOWN)
      return {grpc::StatusCode::NOT_FOUND, "unknown service"};
    stream->Write(response);
    return grpc::Status::OK;
  }

  grpc::Status StreamedWatch(
      grpc::ServerContext* context,
      grpc::ServerSplitStreamer<HealthCheckRequest, HealthCheckResponse>* stream) override {
    HealthCheckRequest request;
    if (!stream->Read(&request)) return NoRequest();
    const Doorkeeper::Call call(doorkeeper_, *context);
    HealthCheckResponse response;
    while (!context->IsCancelled()) {
      const bool last = core_.stopping();
      if (const auto status = StatusOf(request.service()); status != response.status()) {
        response.set_status(status);
        stream->Write(response);
      }
      if (last || call.AwaitShutdown(core::Call::kCheckInterval)) break;
    }
    return grpc::Status::OK;
  }

 private:
  static grpc::Status NoRequest() {
    return {grpc::StatusCode::INVALID_ARGUMENT, "the call has no HealthCheckRequest"};
  }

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
  const Doorkeeper& doorkeeper_;
};

}  // namespace

std::unique_ptr<grpc::Service> CreateHealthService(const core::Core& core,
                                                   const Doorkeeper& doorkeeper) {
  return std::make_unique<Health>(core, doorkeeper);
}

}  // namespace acceld::rpc

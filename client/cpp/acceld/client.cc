#include "acceld/client.h"

#include "absl/time/clock.h"
#include "acceld/internal/encode.h"
#include "base/status_macros.h"

namespace acceld {
namespace {

using internal::Access;
using internal::ToDurationProto;

constexpr internal::CallOptions kQuery{.timeout = internal::kCallTimeout};

}  // namespace

Client::Client(std::string_view address, const Credentials& credentials)
    : connection_(std::make_shared<internal::Connection>(
          internal::Endpoint::Resolve(address, credentials))) {}

absl::StatusOr<v1::ServerInfo> Client::GetServerInfo() const {
  return connection_->Call<v1::ServerInfo>("GetServerInfo", v1::GetServerInfoRequest(), kQuery);
}

absl::StatusOr<v1::ListBackendsResponse> Client::ListBackends() const {
  return connection_->Call<v1::ListBackendsResponse>("ListBackends", v1::ListBackendsRequest(),
                                                     kQuery);
}

absl::StatusOr<v1::ListDevicesResponse> Client::ListDevices() const {
  return connection_->Call<v1::ListDevicesResponse>("ListDevices", v1::ListDevicesRequest(),
                                                    kQuery);
}

absl::StatusOr<v1::ListDevicesResponse> Client::ListDevices(
    const v1::DeviceSelector& selector) const {
  v1::ListDevicesRequest request;
  *request.mutable_selector() = selector;
  return connection_->Call<v1::ListDevicesResponse>("ListDevices", request, kQuery);
}

absl::StatusOr<v1::ListBudgetsResponse> Client::ListBudgets() const {
  return connection_->Call<v1::ListBudgetsResponse>("ListBudgets", v1::ListBudgetsRequest(),
                                                    kQuery);
}

absl::StatusOr<v1::ListSessionsResponse> Client::ListSessions() const {
  return connection_->Call<v1::ListSessionsResponse>("ListSessions", v1::ListSessionsRequest(),
                                                     kQuery);
}

absl::Status Client::EndSession(uint64_t id) const {
  v1::EndSessionRequest request;
  request.set_id(id);
  return connection_->Call<v1::Done>("EndSession", request, kQuery).status();
}

absl::StatusOr<std::unique_ptr<Watch>> Client::WatchPressure(
    std::function<void(const v1::PressureEvent&)> on_event) const {
  return connection_->WatchPressure(std::move(on_event));
}

absl::StatusOr<std::unique_ptr<Watch>> Client::TraceSession(
    const v1::TraceSessionRequest& request,
    std::function<void(const v1::TraceSessionResponse&)> on_news) const {
  return connection_->TraceSession(request, std::move(on_news));
}

absl::StatusOr<Session> Client::OpenSession(const SessionOptions& options) const {
  v1::CreateSessionRequest request;
  request.set_name(options.name);
  if (options.lease) *request.mutable_lease() = ToDurationProto(*options.lease);
  if (options.soft_limit_bytes) request.set_soft_limit_bytes(*options.soft_limit_bytes);
  if (options.hard_limit_bytes) request.set_hard_limit_bytes(*options.hard_limit_bytes);
  ASSIGN_OR_RETURN(auto grant,
                   connection_->Call<v1::CreateSessionResponse>("CreateSession", request, kQuery));
  auto state = std::make_shared<internal::SessionState>(connection_, std::move(grant), options);
  RETURN_IF_ERROR(state->stream.Start(internal::kCallTimeout));
  return Access::Make<Session>(std::move(state));
}

uint64_t Session::id() const { return state_->grant.id(); }

absl::StatusOr<Device> Session::OpenDevice(std::string_view name,
                                           const v1::DeviceRequirements& requirements) const {
  v1::OpenDeviceRequest request;
  request.mutable_selector()->set_name(name);
  *request.mutable_selector()->mutable_requirements() = requirements;
  while (true) {
    const uint64_t closed_before = state_->devices_closed.load();
    ASSIGN_OR_RETURN(auto opened, state_->Call<v1::OpenDeviceResponse>("OpenDevice", request));
    std::shared_ptr<internal::DeviceState> device;
    {
      const absl::MutexLock lock(state_->devices_mutex);
      if (const auto known = state_->devices.find(opened.id()); known != state_->devices.end()) {
        device = known->second.lock();
      } else if (state_->devices_closed.load() == closed_before) {
        device = std::make_shared<internal::DeviceState>(state_, std::move(opened));
        state_->devices[device->description.id()] = device;
      }
    }
    if (device != nullptr && !device->closed.load()) return Access::Make<Device>(std::move(device));
    // Another thread is closing it, so these ids are about to end.
    absl::SleepFor(absl::Milliseconds(1));
  }
}

absl::StatusOr<Gate> Session::CreateGate(absl::Duration timeout) const {
  // On the stream, because a gate may expire before a unary call could tell us its id.
  const uint64_t id = state_->stream.AddGate([&](v1::CreateGateRequest& request) {
    *request.mutable_timeout() = ToDurationProto(timeout);
  });
  auto track = std::make_shared<internal::TrackState>(state_, nullptr, id);
  v1::PollRequest poll;
  poll.add_points()->set_timeline(id);
  // Signals do not queue behind the stream, so the gate must exist before anyone can give one.
  RETURN_IF_ERROR(state_->Call<v1::PollResponse>("Poll", poll).status());
  return Access::Make<Gate>(
      Access::MakePoint(std::make_shared<internal::PointState>(std::move(track), 1)));
}

absl::StatusOr<v1::SessionInfo> Session::Describe() const {
  return state_->Call<v1::SessionInfo>("GetSession", v1::GetSessionRequest(),
                                       internal::kCallTimeout);
}

absl::Status Session::Flush() const {
  return state_->stream.Flush(absl::InfiniteDuration()).status();
}

absl::Status Session::Synchronize(absl::Duration timeout) const {
  return state_->stream.Synchronize({}, timeout);
}

absl::Status Session::Close() const { return state_->Close(); }

}  // namespace acceld

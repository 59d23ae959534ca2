#include "acceld/client.h"

#include "absl/synchronization/mutex.h"
#include "absl/time/clock.h"
#include "acceld/internal/call_slots.h"
#include "acceld/internal/callers.h"
#include "acceld/internal/cluster.h"
#include "acceld/internal/connection.h"
#include "acceld/internal/encode.h"
#include "acceld/internal/endpoint.h"
#include "acceld/internal/state.h"
#include "acceld/v1/cluster.pb.h"
#include "acceld/v1/command.pb.h"
#include "base/os/local_process.h"
#include "base/status_macros.h"

namespace acceld {
namespace {

using internal::Access;
using internal::ToDurationProto;

constexpr internal::CallOptions kQuery{.timeout = internal::kCallTimeout};

template <typename Response>
absl::StatusOr<Response> AskOnly(internal::Cluster& cluster, std::string_view method,
                                 const google::protobuf::Message& request) {
  ASSIGN_OR_RETURN(const auto node, cluster.Only());
  return node->Call<Response>(method, request, kQuery);
}

absl::StatusOr<Session> OpenOn(const internal::Cluster::Node& node, const SessionOptions& options,
                               const std::string& device) {
  v1::CreateSessionRequest request;
  request.set_name(options.name);
  request.set_priority(options.priority);
  request.set_ephemeral(options.ephemeral);
  if (options.lease) *request.mutable_lease() = ToDurationProto(*options.lease);
  if (options.soft_limit_bytes) request.set_soft_limit_bytes(*options.soft_limit_bytes);
  if (options.hard_limit_bytes) request.set_hard_limit_bytes(*options.hard_limit_bytes);
  const std::string process = LocalProcess::OwnName();
  internal::CallOptions call = kQuery;
  call.process = process;
  // Another daemon may be free.
  call.waits_for_slot = false;
  ASSIGN_OR_RETURN(auto grant,
                   node->Call<v1::CreateSessionResponse>("CreateSession", request, call));
  auto state = internal::MakeForkSafe<internal::SessionState>(node, std::move(grant), options);
  if (!device.empty()) state->placement = {{"auto", device}, {options.device, device}};
  RETURN_IF_ERROR(state->stream.Start(internal::kCallTimeout));
  return Access::Make<Session>(std::move(state));
}

}  // namespace

Client::Client(std::string_view address, const Credentials& credentials)
    : cluster_(
          std::make_shared<internal::Cluster>(internal::Endpoint::Resolve(address, credentials))) {}

std::string Client::address() const { return cluster_->address(); }

absl::StatusOr<std::vector<Client>> Client::Daemons() const {
  ASSIGN_OR_RETURN(const auto nodes, cluster_->Daemons());
  std::vector<Client> clients;
  clients.reserve(nodes.size());
  for (const auto& node : nodes)
    clients.push_back(Client(std::make_shared<internal::Cluster>(node)));
  return clients;
}

absl::StatusOr<v1::ServerInfo> Client::GetServerInfo() const {
  return AskOnly<v1::ServerInfo>(*cluster_, "GetServerInfo", v1::GetServerInfoRequest());
}

absl::StatusOr<v1::ListBackendsResponse> Client::ListBackends() const {
  return AskOnly<v1::ListBackendsResponse>(*cluster_, "ListBackends", v1::ListBackendsRequest());
}

absl::StatusOr<v1::ListDevicesResponse> Client::ListDevices() const {
  return AskOnly<v1::ListDevicesResponse>(*cluster_, "ListDevices", v1::ListDevicesRequest());
}

absl::StatusOr<v1::ListDevicesResponse> Client::ListDevices(
    const v1::DeviceSelector& selector) const {
  v1::ListDevicesRequest request;
  *request.mutable_selector() = selector;
  return AskOnly<v1::ListDevicesResponse>(*cluster_, "ListDevices", request);
}

absl::StatusOr<v1::ListBudgetsResponse> Client::ListBudgets() const {
  return AskOnly<v1::ListBudgetsResponse>(*cluster_, "ListBudgets", v1::ListBudgetsRequest());
}

absl::StatusOr<v1::ListSessionsResponse> Client::ListSessions() const {
  return AskOnly<v1::ListSessionsResponse>(*cluster_, "ListSessions", v1::ListSessionsRequest());
}

absl::StatusOr<v1::CompileResponse> Client::Compile(const v1::CompileRequest& request) const {
  ASSIGN_OR_RETURN(const auto node, cluster_->Only());
  return node->Call<v1::CompileResponse>("Compile", request, {.timeout = absl::InfiniteDuration()});
}

absl::Status Client::EndSession(uint64_t id) const {
  v1::EndSessionRequest request;
  request.set_id(id);
  return AskOnly<v1::Done>(*cluster_, "EndSession", request).status();
}

absl::StatusOr<v1::AttachToken> Client::CreateAttachToken() const {
  return AskOnly<v1::AttachToken>(*cluster_, "CreateAttachToken", v1::CreateAttachTokenRequest());
}

absl::StatusOr<std::unique_ptr<Watch>> Client::WatchPressure(
    std::function<void(const v1::PressureEvent&)> on_event) const {
  ASSIGN_OR_RETURN(const auto node, cluster_->Only());
  return node->WatchPressure(std::move(on_event));
}

absl::StatusOr<std::unique_ptr<Watch>> Client::TraceSession(
    const v1::TraceSessionRequest& request,
    std::function<void(const v1::TraceSessionResponse&)> on_event) const {
  ASSIGN_OR_RETURN(const auto node, cluster_->Only());
  return node->TraceSession(request, std::move(on_event));
}

absl::StatusOr<Session> Client::OpenSession(const SessionOptions& options) const {
  ASSIGN_OR_RETURN(const auto nodes, cluster_->Addresses());
  const bool has_needs = !options.device.empty() || options.requirements.ByteSizeLong() > 0 ||
                         options.min_free_bytes > 0;
  if (nodes.size() == 1 && !has_needs) return OpenOn(nodes[0], options, "");
  v1::FindRoomRequest request;
  request.mutable_selector()->set_name(options.device);
  *request.mutable_selector()->mutable_requirements() = options.requirements;
  request.set_min_free_bytes(options.min_free_bytes);
  ASSIGN_OR_RETURN(const auto offers, internal::Cluster::Offers(nodes, request));
  absl::Status refusal;
  for (const auto& [node, offered] : offers) {
    auto session = OpenOn(node, options, has_needs ? offered.device() : "");
    if (session.ok()) return session;
    refusal.Update(session.status());
  }
  return refusal;
}

const std::string& Session::address() const { return state_->connection->endpoint().target; }

uint64_t Session::id() const { return state_->grant.id(); }

absl::StatusOr<Device> Session::OpenDevice(std::string_view name,
                                           const v1::DeviceRequirements& requirements) const {
  v1::OpenDeviceRequest request;
  const auto placed = state_->placement.find(name);
  request.mutable_selector()->set_name(placed != state_->placement.end() ? placed->second : name);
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
  auto timeline = std::make_shared<internal::TimelineOwner>(state_, nullptr, id);
  v1::PollRequest poll;
  poll.add_points()->set_timeline(id);
  // Signals do not queue behind the stream, so the gate must exist before anyone can give one.
  ASSIGN_OR_RETURN(const internal::CallOptions options,
                   state_->Ordered(absl::InfiniteDuration(), internal::CallKind::kUrgent));
  RETURN_IF_ERROR(state_->stream.Seen(
      state_->connection->Call<v1::PollResponse>("Poll", poll, options).status()));
  return Access::Make<Gate>(
      Access::MakePoint(std::make_shared<internal::PointState>(std::move(timeline), 1)));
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

#include "acceld/internal/state.h"

#include <algorithm>

#include "acceld/internal/callers.h"
#include "base/api/errors.h"
#include "base/status_macros.h"

namespace acceld::internal {

namespace {

std::unique_ptr<BatchTransport> Attach(Connection& connection,
                                       std::unique_ptr<SharedMemoryTransport>& shared_memory,
                                       std::string_view token, absl::Duration reconnect_timeout) {
  auto transport = shared_memory != nullptr ? shared_memory->Attach().value_or(nullptr) : nullptr;
  if (transport != nullptr) return transport;
  shared_memory = nullptr;
  return connection.Attach(token, reconnect_timeout);
}

absl::Duration LeaseOf(const v1::CreateSessionResponse& grant) {
  return absl::Seconds(grant.lease().seconds()) + absl::Nanoseconds(grant.lease().nanos());
}

}  // namespace

CallKind KindOf(std::string_view method) {
  if (method == "CloseDevice" || method == "CloseSession") return CallKind::kClosing;
  if (method == "SignalGate") return CallKind::kUrgent;
  const bool works = method == "Benchmark" || method == "LoadProgram" || method == "SendBuffer" ||
                     method == "Validate";
  return works ? CallKind::kWorking : CallKind::kWaiting;
}

SessionState::SessionState(std::shared_ptr<Connection> daemon, v1::CreateSessionResponse granted,
                           const SessionOptions& options)
    : connection(std::move(daemon)),
      grant(std::move(granted)),
      reconnection{options.reconnect_timeout.value_or(LeaseOf(grant)),
                   [this] { return stream.Check(); }},
      slots([this] { return stream.Check().ok() && stream.HasOpenGate(); }),
      shared_memory(options.shared_memory
                        ? SharedMemoryTransport::Find(connection->endpoint(), grant.token())
                        : nullptr),
      stream(
          Attach(*connection, shared_memory, grant.token(), reconnection.timeout),
          std::max(1U, std::min(options.max_batch_commands, grant.limits().max_batch_commands()))) {
  lease_keeper = std::thread([this, lease = LeaseOf(grant)] {
    // A session whose stream has closed is of no more use, and may as well run out.
    while (!closing.WaitForNotificationWithTimeout(lease / 4) && stream.Check().ok()) {
      connection
          ->Call<v1::Done>(
              "RenewLease", v1::RenewLeaseRequest(),
              {.token = grant.token(), .timeout = lease / 2, .reconnection = &reconnection})
          .IgnoreError();
    }
  });
}

SessionState::~SessionState() {
  Close().IgnoreError();
  lease_keeper.join();
}

absl::Status SessionState::Close() {
  if (IsForkedChild()) return ForkedChildError();
  if (closed.exchange(true)) return absl::OkStatus();
  closing.Notify();
  // If the daemon cannot be told soon, the lease runs out.
  const Reconnection brief{
      std::min(reconnection.timeout, stream.Check().ok() ? absl::Seconds(1) : absl::ZeroDuration()),
      absl::OkStatus};
  stream.Close(MakeError(v1::ERROR_REASON_SESSION_ENDED, "the session has been closed"));
  return CallAtOnce("CloseSession", v1::CloseSessionRequest(), &brief);
}

absl::StatusOr<CallOptions> SessionState::Ordered(absl::Duration timeout, CallKind kind) {
  ASSIGN_OR_RETURN(const uint64_t sequence, stream.Flush(timeout));
  return CallOptions{grant.token(), sequence, timeout, &reconnection, &slots, kind};
}

absl::Status SessionState::CallAtOnce(std::string_view method,
                                      const google::protobuf::Message& request,
                                      const Reconnection* instead) {
  return connection
      ->Call<v1::Done>(method, request,
                       {.token = grant.token(),
                        .timeout = kCallTimeout,
                        .reconnection = instead != nullptr ? instead : &reconnection,
                        .slots = &slots,
                        .kind = KindOf(method)})
      .status();
}

DeviceState::DeviceState(std::shared_ptr<SessionState> owner, v1::OpenDeviceResponse opened)
    : session(std::move(owner)), description(std::move(opened)) {
  session->stream.Register(description.queue(), description.id());
}

DeviceState::~DeviceState() {
  Close().IgnoreError();
  session->stream.Unregister(description.queue());
}

absl::Status DeviceState::Close() {
  if (IsForkedChild()) return ForkedChildError();
  if (closed.exchange(true)) return absl::OkStatus();
  const v1::Device& info = description.device();
  // What is batched names objects that must still exist when it arrives. But closing is also the
  // way out of an endless kernel, which may be blocking the stream, so wait only so long.
  constexpr absl::Duration kOrderedTimeout = absl::Seconds(1);
  v1::CloseDeviceRequest request;
  request.set_device(description.id());
  absl::Status status = session->Call<v1::Done>("CloseDevice", request, kOrderedTimeout).status();
  if (absl::IsDeadlineExceeded(status) || absl::IsUnavailable(status)) {
    status = session->CallAtOnce("CloseDevice", request);
    if (ReasonOf(status) == v1::ERROR_REASON_UNKNOWN_OBJECT) status = absl::OkStatus();
  }
  session->stream.Abandon(
      description.id(),
      OnDevice(DeviceLost("device ", info.name(), " was closed"), info.backend(), info.name()));
  const absl::MutexLock lock(session->devices_mutex);
  session->devices.erase(description.id());
  ++session->devices_closed;
  return status;
}

void DeviceState::Release(absl::FunctionRef<void(v1::Command&)> fill) {
  if (!closed.load()) session->stream.Add([&](v1::Command& command, uint64_t) { fill(command); });
}

TimelineOwner::TimelineOwner(std::shared_ptr<SessionState> owner, std::shared_ptr<DeviceState> on,
                             uint64_t timeline_id)
    : session(std::move(owner)), device(std::move(on)), id(timeline_id) {}

TimelineOwner::~TimelineOwner() {
  if (device == nullptr) {
    session->stream.Add(
        [this](v1::Command& command, uint64_t) { command.mutable_destroy_gate()->set_gate(id); });
    session->stream.Unregister(id);
  } else if (id != device->description.queue()) {
    session->stream.Retire(id);
  }
}

BufferState::BufferState(std::shared_ptr<DeviceState> on, uint64_t buffer_id, uint64_t bytes,
                         v1::NumberFormat format)
    : Releasable(
          std::move(on), buffer_id,
          [](v1::Command& command, uint64_t id) { command.mutable_free_buffer()->set_buffer(id); }),
      size(bytes),
      number_format(format) {}

MappingState::MappingState(std::shared_ptr<DeviceState> on, uint64_t mapping_id, uint64_t size)
    : Releasable(std::move(on), mapping_id, [](v1::Command& command, uint64_t id) {
        command.mutable_unmap_buffer()->set_mapping(id);
      }) {
  if (const auto& transport = device->session->shared_memory; transport != nullptr && size > 0) {
    if (auto window = transport->Map(id, size); window.ok()) shared = *std::move(window);
  }
  if (!shared) copy.resize(size);
  bytes = shared ? std::as_writable_bytes(shared->bytes()) : copy;
}

GraphState::GraphState(std::shared_ptr<DeviceState> on, uint64_t graph_id, size_t bytes)
    : Releasable(std::move(on), graph_id,
                 [](v1::Command& command, uint64_t id) {
                   command.mutable_destroy_graph()->set_graph(id);
                 }),
      encoded_bytes(bytes) {}

ProgramState::ProgramState(std::shared_ptr<DeviceState> on, v1::Program loaded)
    : Releasable(std::move(on), loaded.id(),
                 [](v1::Command& command, uint64_t id) {
                   command.mutable_unload_program()->set_program(id);
                 }),
      description(std::move(loaded)) {}

}  // namespace acceld::internal

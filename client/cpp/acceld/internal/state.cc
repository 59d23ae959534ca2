#include "acceld/internal/state.h"

#include "absl/functional/overload.h"
#include "base/status_macros.h"

namespace acceld::internal {

SessionState::SessionState(std::shared_ptr<Connection> daemon, v1::CreateSessionResponse granted,
                           uint32_t max_batch_commands)
    : connection(std::move(daemon)),
      grant(std::move(granted)),
      // Reporting failures adds commands to a batch that is full already, so leave room.
      stream(connection->Attach(grant.token()),
             std::max(1U, std::min(max_batch_commands, grant.limits().max_batch_commands() / 2))) {
  const absl::Duration lease =
      absl::Seconds(grant.lease().seconds()) + absl::Nanoseconds(grant.lease().nanos());
  lease_keeper = std::thread([this, lease] {
    while (!closing.WaitForNotificationWithTimeout(lease / 4)) {
      const auto renewed = connection->Call<v1::Done>(
          "RenewLease", v1::RenewLeaseRequest(), {.token = grant.token(), .timeout = lease / 2});
      if (ReasonOf(renewed.status()) == v1::ERROR_REASON_SESSION_ENDED) return;
    }
  });
}

SessionState::~SessionState() {
  Close().IgnoreError();
  lease_keeper.join();
}

absl::Status SessionState::Close() {
  if (closed.exchange(true)) return absl::OkStatus();
  closing.Notify();
  stream.Close(MakeError(v1::ERROR_REASON_SESSION_ENDED, "the session has been closed"));
  return CallAtOnce("CloseSession", v1::CloseSessionRequest());
}

absl::StatusOr<CallOptions> SessionState::Ordered(absl::Duration timeout) {
  ASSIGN_OR_RETURN(const uint64_t sequence, stream.Flush(timeout));
  return CallOptions{grant.token(), sequence, timeout};
}

absl::Status SessionState::CallAtOnce(std::string_view method,
                                      const google::protobuf::Message& request) const {
  return connection
      ->Call<v1::Done>(method, request, {.token = grant.token(), .timeout = kCallTimeout})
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
  if (closed.exchange(true)) return absl::OkStatus();
  const v1::Device& info = description.device();
  // What is batched names objects that must still exist when it arrives. But closing is also the
  // way out of an endless kernel, which may have the stream held back, so wait only so long.
  constexpr absl::Duration kPatience = absl::Seconds(1);
  v1::CloseDeviceRequest request;
  request.set_device(description.id());
  absl::Status status = session->Call<v1::Done>("CloseDevice", request, kPatience).status();
  if (absl::IsDeadlineExceeded(status)) {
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

TrackState::TrackState(std::shared_ptr<SessionState> owner, std::shared_ptr<DeviceState> on,
                       uint64_t track_id)
    : session(std::move(owner)), device(std::move(on)), id(track_id) {}

TrackState::~TrackState() {
  if (device == nullptr) {
    session->stream.Add(
        [this](v1::Command& command, uint64_t) { command.mutable_destroy_gate()->set_gate(id); });
    session->stream.Unregister(id);
  } else if (id != device->description.queue()) {
    session->stream.Retire(id);
  }
}

BufferState::BufferState(std::shared_ptr<DeviceState> on, uint64_t buffer_id, uint64_t bytes)
    : Releasable(
          std::move(on), buffer_id,
          [](v1::Command& command, uint64_t id) { command.mutable_free_buffer()->set_buffer(id); }),
      size(bytes) {}

MappingState::MappingState(std::shared_ptr<DeviceState> on, uint64_t mapping_id, uint64_t size)
    : Releasable(std::move(on), mapping_id,
                 [](v1::Command& command, uint64_t id) {
                   command.mutable_unmap_buffer()->set_mapping(id);
                 }),
      copy(size) {}

ProgramState::ProgramState(std::shared_ptr<DeviceState> on, v1::Program loaded)
    : Releasable(std::move(on), loaded.id(),
                 [](v1::Command& command, uint64_t id) {
                   command.mutable_unload_program()->set_program(id);
                 }),
      description(std::move(loaded)) {}

void Access::Encode(const SessionState& session, const BufferRange& range, v1::BufferRange& out) {
  out.set_buffer(range.session_ == &session ? range.buffer_ : 0);
  out.set_offset(range.offset_);
  if (range.sized_) out.set_size(range.size_);
}

void Access::Encode(const SessionState& session, const Argument& argument, v1::Argument& out) {
  const auto encode_raw = [&](const Argument::Raw& raw) {
    if (raw.pointers.empty()) {
      out.set_raw(raw.bytes);
      return;
    }
    v1::StructArgument& value = *out.mutable_with_pointers();
    value.set_data(raw.bytes);
    for (const auto& [offset, range] : raw.pointers) {
      v1::StructArgument::Pointer& pointer = *value.add_pointers();
      pointer.set_offset(offset);
      Encode(session, range, *pointer.mutable_range());
    }
  };
  std::visit(
      absl::Overload(
          [&](const BufferRange& range) { Encode(session, range, *out.mutable_buffer()); },
          [&](int32_t value) { out.set_i32(value); }, [&](uint32_t value) { out.set_u32(value); },
          [&](int64_t value) { out.set_i64(value); }, [&](uint64_t value) { out.set_u64(value); },
          [&](float value) { out.set_f32(value); }, [&](double value) { out.set_f64(value); },
          encode_raw),
      argument.value_);
}

std::optional<v1::SyncPoint> Access::Encode(const SessionState& session, const SyncPoint& point) {
  if (point.state_ == nullptr) return std::nullopt;
  const TrackState& track = *point.state_->track;
  v1::SyncPoint out;
  out.set_timeline(track.session.get() == &session ? track.id : 0);
  out.set_value(point.state_->value);
  return out;
}

size_t Access::SizeOf(const Argument& argument) {
  constexpr size_t kRangeBytes = 48;
  const auto* raw = std::get_if<Argument::Raw>(&argument.value_);
  return kRangeBytes +
         (raw == nullptr ? 0 : raw->bytes.size() + raw->pointers.size() * kRangeBytes);
}

}  // namespace acceld::internal

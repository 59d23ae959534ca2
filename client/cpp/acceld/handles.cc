#include "acceld/handles.h"

#include <fcntl.h>

#include <memory>
#include <span>
#include <utility>

#include "absl/time/time.h"
#include "acceld/internal/connection.h"
#include "acceld/internal/encode.h"
#include "acceld/internal/state.h"
#include "acceld/v1/command.pb.h"
#include "base/api/errors.h"
#include "base/ipc/shared_memory_transport.h"
#include "base/ipc/socket.h"
#include "base/os/file.h"
#include "base/os/process.h"
#include "base/status_macros.h"

namespace acceld {
namespace {

struct NativeAnswer {
  v1::NativeResponse response;
  Fd descriptor;
  Fd connection;
};

// `descriptor` goes with the request, unless it is negative.
absl::StatusOr<NativeAnswer> AskNative(internal::SessionState& session, v1::NativeRequest request,
                                       int descriptor = -1) {
  if (session.shared_memory == nullptr)
    return Unsupported("descriptors need a session on the daemon's Unix socket");
  // A gate has been created already, and may be what a full stream waits for.
  if (!request.has_gate()) {
    ASSIGN_OR_RETURN(const internal::CallOptions ordered, session.Ordered());
    request.set_after_batch(ordered.after_batch);
  }
  NativeAnswer answer;
  ASSIGN_OR_RETURN(answer.connection,
                   session.shared_memory->Ask({.purpose = shm::Purpose::kNative}));
  RETURN_IF_ERROR(SendPacket(answer.connection.get(), request.SerializeAsString(),
                             std::span(&descriptor, descriptor >= 0 ? 1 : 0)));
  WaitReadable(answer.connection.get(), absl::InfiniteFuture());
  auto packet = ReceivePacket(answer.connection.get());
  if (!packet.ok() || !answer.response.ParseFromString(packet->bytes))
    return Unavailable(
        "the daemon has hung up: it is stopping, too busy, or too old for descriptors");
  if (answer.response.error().has_detail()) return FromProto(answer.response.error());
  if (!packet->descriptors.empty()) answer.descriptor = std::move(packet->descriptors[0]);
  return answer;
}

struct NativeBuffer {
  Image AsImage() const { return internal::Access::Make<Image>(buffer, answer.response.image()); }
  NativeHandle TakeHandle() { return {answer.descriptor.Release(), answer.response.memory()}; }

  Buffer buffer;
  NativeAnswer answer;
};

v1::NativeMemoryRequest DescribeNative(uint64_t size, const ImageOptions* image = nullptr,
                                       const ExportOptions& how = {}) {
  v1::NativeMemoryRequest memory;
  memory.set_size(size);
  memory.set_color_attachment(how.color_attachment);
  memory.set_dma_buf(how.dma_buf);
  if (image != nullptr) *memory.mutable_image() = internal::EncodeImage(*image);
  return memory;
}

v1::NativeMemoryRequest DescribeSemaphore() {
  v1::NativeMemoryRequest memory;
  memory.set_semaphore(true);
  return memory;
}

// It exports unless there is an `imported`.
absl::StatusOr<NativeBuffer> CreateNative(const Device& device, v1::NativeMemoryRequest wanted,
                                          const NativeHandle* imported = nullptr) {
  const auto& state = internal::Access::StateOf(device);
  v1::NativeRequest request;
  v1::NativeMemoryRequest& memory = *request.mutable_memory() = std::move(wanted);
  memory.set_device(state->description.id());
  if (imported != nullptr) *memory.mutable_imported() = imported->memory;
  ASSIGN_OR_RETURN(NativeAnswer answer, AskNative(*state->session, request,
                                                  imported != nullptr ? imported->descriptor : -1));
  auto buffer = std::make_shared<internal::BufferState>(state, answer.response.buffer(),
                                                        answer.response.size());
  return NativeBuffer{internal::Access::Make<Buffer>(std::move(buffer)), std::move(answer)};
}

}  // namespace

absl::StatusOr<Exported<Buffer>> ExportBuffer(const Device& device, uint64_t size,
                                              const ExportOptions& how) {
  ASSIGN_OR_RETURN(NativeBuffer made, CreateNative(device, DescribeNative(size, nullptr, how)));
  return Exported<Buffer>{made.buffer, made.TakeHandle()};
}

absl::StatusOr<Exported<Image>> ExportImage(const Device& device, const ImageOptions& options,
                                            const ExportOptions& how) {
  ASSIGN_OR_RETURN(NativeBuffer made, CreateNative(device, DescribeNative(0, &options, how)));
  return Exported<Image>{made.AsImage(), made.TakeHandle()};
}

absl::StatusOr<Buffer> ImportBuffer(const Device& device, const NativeHandle& handle,
                                    uint64_t size) {
  ASSIGN_OR_RETURN(const NativeBuffer made, CreateNative(device, DescribeNative(size), &handle));
  return made.buffer;
}

absl::StatusOr<Image> ImportImage(const Device& device, const NativeHandle& handle,
                                  const ImageOptions& options, bool color_attachment) {
  ASSIGN_OR_RETURN(const NativeBuffer made,
                   CreateNative(device, DescribeNative(0, &options, {color_attachment}), &handle));
  return made.AsImage();
}

absl::StatusOr<Exported<Semaphore>> ExportSemaphore(const Device& device) {
  ASSIGN_OR_RETURN(NativeBuffer made, CreateNative(device, DescribeSemaphore()));
  return Exported<Semaphore>{internal::Access::Make<Semaphore>(made.buffer), made.TakeHandle()};
}

absl::StatusOr<Semaphore> ImportSemaphore(const Device& device, const NativeHandle& handle) {
  ASSIGN_OR_RETURN(const NativeBuffer made, CreateNative(device, DescribeSemaphore(), &handle));
  return internal::Access::Make<Semaphore>(made.buffer);
}

SyncPoint Semaphore::Reached(uint64_t value, absl::Duration timeout) const {
  const internal::BufferState& object = *internal::Access::StateOf(object_);
  const auto& session = object.device->session;
  const uint64_t gate = session->stream.AddGate([&](v1::CreateGateRequest& request) {
    *request.mutable_timeout() = internal::ToDurationProto(timeout);
    request.mutable_reaches()->set_semaphore(object.id);
    request.mutable_reaches()->set_value(value);
  });
  return internal::Access::MakePoint(std::make_shared<internal::PointState>(
      std::make_shared<internal::TimelineOwner>(session, nullptr, gate), 1));
}

SyncPoint Semaphore::Signal(const Queue& queue, uint64_t value, Queue::Waits waits) const {
  v1::BufferRange object;
  internal::Access::Encode(*internal::Access::StateOf(queue)->session, object_, object);
  return internal::Access::Submit(queue, 0, waits, [&](v1::SubmitRequest& request) {
    request.mutable_barrier()->mutable_signal()->set_semaphore(object.buffer());
    request.mutable_barrier()->mutable_signal()->set_value(value);
    return absl::OkStatus();
  });
}

absl::StatusOr<int> DescriptorOf(const SyncPoint& point) {
  const auto& state = internal::Access::StateOf(point);
  if (state == nullptr) return InvalidArgument("the sync point is of no operation");
  v1::NativeRequest request;
  request.mutable_watch()->set_timeline(state->timeline->id);
  request.mutable_watch()->set_value(state->value);
  ASSIGN_OR_RETURN(NativeAnswer answer, AskNative(*state->timeline->session, request));
  // It was made without blocking, which the caller would not expect.
  if (fcntl(answer.connection.get(), F_SETFL, 0) != 0) return SystemError("fcntl");
  return answer.connection.Release();
}

absl::Status SignalWhenReadable(const Gate& gate, int descriptor) {
  const internal::TimelineOwner& owner = *internal::Access::StateOf(gate.point())->timeline;
  v1::NativeRequest request;
  request.set_gate(owner.id);
  return AskNative(*owner.session, request, descriptor).status();
}

}  // namespace acceld

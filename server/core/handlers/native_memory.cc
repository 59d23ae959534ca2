#include "server/core/handlers/native_memory.h"

#include <cstdint>
#include <memory>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "absl/time/time.h"
#include "acceld/v1/command.pb.h"
#include "acceld/v1/error.pb.h"
#include "base/api/errors.h"
#include "base/ipc/socket.h"
#include "base/os/process.h"
#include "base/status_macros.h"
#include "server/core/model/buffer.h"
#include "server/core/model/device.h"
#include "server/core/session/session_state.h"
#include "server/core/session/worker_requests.h"
#include "server/protocol/control.pb.h"
#include "server/protocol/wire.h"

namespace acceld::core {
namespace {

absl::Status CheckNativeRequest(Session& session, const v1::NativeMemoryRequest& request,
                                const Fd& descriptor) {
  if ((request.size() == 0) != request.has_image())
    return InvalidArgument("give either a size of at least 1 byte, or an image");
  if (request.has_imported() != descriptor.valid())
    return InvalidArgument("a descriptor must come with an import, and with nothing else");
  if (request.has_imported() || session.tenant().policy()->export_memory) return absl::OkStatus();
  return MakeError(v1::ERROR_REASON_PERMISSION_DENIED,
                   absl::StrCat("tenant \"", session.tenant().name(),
                                "\" may not export memory; its entry in the config file needs "
                                "export_memory: true"));
}

absl::StatusOr<std::shared_ptr<Buffer>> AllocateNative(Session& session,
                                                       const std::shared_ptr<Device>& device,
                                                       const v1::NativeMemoryRequest& request,
                                                       int attachment) {
  v1::AllocateBufferRequest allocation;
  allocation.set_size(request.size());
  if (request.has_image()) *allocation.mutable_image() = request.image();
  worker::ControlRequest control;
  *control.mutable_native_memory() = request;
  std::shared_ptr<Buffer> buffer;
  const auto allocate = [&](SessionState& state, const worker::ControlReply& reply) {
    const BufferId id{reply.id()};
    auto made = state.memory().Allocate(id, device, allocation, /*for_local_client=*/false,
                                        /*address=*/0, request.imported().size());
    if (!made.ok()) {
      device->worker().Send(wire::DropNative{id});
      return device->Locate(made.status());
    }
    state.objects().Add<Buffer>(reply.id(), buffer = *std::move(made));
    return absl::OkStatus();
  };
  // Not to be given up: the worker would keep the descriptor.
  RETURN_IF_ERROR(CallWorker(session, *device, control, Call(), allocate, attachment));
  return buffer;
}

// The worker has sent it before it confirmed the allocation.
absl::StatusOr<Fd> ReceiveExport(const Fd& socket, v1::NativeMemory& description) {
  if (!WaitReadable(socket.get(), absl::InfinitePast()))
    return Internal("the worker has exported nothing");
  ASSIGN_OR_RETURN(Packet packet, ReceivePacket(socket.get()));
  if (packet.descriptors.size() != 1 || !description.ParseFromString(packet.bytes))
    return Internal("the worker's export is damaged");
  return std::move(packet.descriptors[0]);
}

}  // namespace

absl::Status CreateNativeMemory(
    Session& session, const v1::NativeMemoryRequest& request, const Fd& descriptor,
    const Call& call,
    absl::FunctionRef<absl::Status(const v1::NativeResponse&, const Fd&)> deliver) {
  RETURN_IF_ERROR(CheckNativeRequest(session, request, descriptor));
  ASSIGN_OR_RETURN(const auto device, session.Share<Device>(request.device()));
  ASSIGN_OR_RETURN(const auto sockets, PacketSocketPair());
  ASSIGN_OR_RETURN(const auto buffer,
                   AllocateNative(session, device, request,
                                  (descriptor.valid() ? descriptor : sockets.second).get()));
  const auto id = static_cast<uint64_t>(buffer->id);
  absl::Cleanup discard = [&] {
    const Session::Lock state(session);
    if (!state->objects().Remove<Buffer>(id).ok()) return;
    if (device->lost().ok()) device->worker().Send(wire::DropNative{buffer->id});
    state->memory().Free(buffer);
  };
  {
    Session::Lock state(session);
    RETURN_IF_ERROR(state->Find<Buffer>(id).status());
    RETURN_IF_ERROR(ConfirmAllocation(state, buffer, call));
  }
  v1::NativeResponse response;
  response.set_buffer(id);
  response.set_size(buffer->size);
  if (buffer->image) *response.mutable_image() = buffer->image->Describe();
  Fd exported;
  if (!request.has_imported()) {
    ASSIGN_OR_RETURN(exported, ReceiveExport(sockets.first, *response.mutable_memory()));
  }
  RETURN_IF_ERROR(deliver(response, exported));
  std::move(discard).Cancel();
  return absl::OkStatus();
}

}  // namespace acceld::core

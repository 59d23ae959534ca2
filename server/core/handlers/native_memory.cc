#include "server/core/handlers/native_memory.h"

#include <algorithm>
#include <array>
#include <cstdint>
#include <memory>
#include <string_view>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "absl/time/time.h"
#include "acceld/v1/command.pb.h"
#include "acceld/v1/device.pb.h"
#include "acceld/v1/error.pb.h"
#include "base/api/errors.h"
#include "base/ipc/socket.h"
#include "base/os/process.h"
#include "base/status_macros.h"
#include "server/core/model/buffer.h"
#include "server/core/model/device.h"
#include "server/core/model/point.h"
#include "server/core/session/session_state.h"
#include "server/core/session/worker_requests.h"
#include "server/core/validation/arguments.h"
#include "server/core/validation/checks.h"
#include "server/protocol/control.pb.h"
#include "server/protocol/wire.h"

namespace acceld::core {
namespace {

absl::Status CheckNativeRequest(const v1::Device& device, const v1::NativeMemoryRequest& request,
                                const Fd& descriptor) {
  if (std::ranges::count(std::array{request.size() != 0, request.has_image(), request.semaphore(),
                                    request.replaces() != 0},
                         true) != 1) {
    return InvalidArgument("give one of a size of at least 1 byte, an image and a semaphore");
  }
  if (request.semaphore()) RETURN_IF_ERROR(CheckFeature(device, v1::FEATURE_SEMAPHORES));
  if (request.dma_buf()) RETURN_IF_ERROR(CheckFeature(device, v1::FEATURE_DMA_BUF));
  const v1::NativeMemory& imported = request.imported();
  const bool is_ipc = imported.type() == v1::NativeMemory::TYPE_CUDA_IPC;
  if ((request.has_imported() && !is_ipc) != descriptor.valid() || (is_ipc && request.size() == 0))
    return InvalidArgument("a descriptor must come with an import, and with nothing else");
  // A dma-buf may be any device's.
  if (!request.has_imported() || request.dma_buf() || imported.device_uuid() == device.uuid())
    return absl::OkStatus();
  return InvalidArgument("it is of the device with the UUID \"", imported.device_uuid(),
                         "\", but that of ", device.name(), " is ", device.uuid());
}

// Whether its memory can be exchanged for other memory.
absl::Status CheckMovable(const Buffer& buffer) {
  RETURN_IF_ERROR(CheckAlive(buffer));
  const std::string_view obstacle = !buffer.IsOwn() || buffer.shared != nullptr || buffer.image ||
                                            buffer.codec || buffer.is_native
                                        ? "it is an image, a codec, a variable, or shared already"
                                    : buffer.memory_type != v1::MEMORY_TYPE_DEVICE_LOCAL
                                        ? "it is not device_local"
                                    : buffer.address_taken ? "its address has been taken"
                                    : buffer.ref_count > 1 ? "a graph or a transfer uses it"
                                                           : "";
  if (obstacle.empty()) return absl::OkStatus();
  return InvalidArgument("buffer ", buffer.id, " cannot move to exported memory: ", obstacle);
}

absl::Status CheckPermission(Session& session, const v1::NativeMemoryRequest& request) {
  // Unlike a descriptor, an IPC handle does not show that its holder may have the memory.
  const bool has_descriptor =
      request.has_imported() && request.imported().type() != v1::NativeMemory::TYPE_CUDA_IPC;
  if (has_descriptor || session.tenant().policy()->export_memory) return absl::OkStatus();
  return MakeError(v1::ERROR_REASON_PERMISSION_DENIED,
                   absl::StrCat("tenant \"", session.tenant().name(),
                                "\" may not export memory; its entry in the config file needs "
                                "export_memory: true"));
}

void DiscardNative(SessionState& state, const std::shared_ptr<Buffer>& buffer) {
  if (buffer->device->lost().ok()) buffer->device->worker().Send(wire::DropNative{buffer->id});
  state.Discard(buffer);
}

absl::StatusOr<std::shared_ptr<Buffer>> AllocateNative(Session& session,
                                                       const std::shared_ptr<Device>& device,
                                                       const v1::NativeMemoryRequest& request,
                                                       int attachment) {
  v1::AllocateBufferRequest allocation;
  allocation.set_size(request.semaphore() ? sizeof(uint64_t) : request.size());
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
    buffer->is_semaphore = request.semaphore();
    if (!buffer->is_semaphore) return absl::OkStatus();
    buffer->usage = 0;
    const absl::Status added = state.gates().AddSemaphore(buffer);
    if (!added.ok()) DiscardNative(state, buffer);
    return added;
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
    Session& session, v1::NativeMemoryRequest request, const Fd& descriptor, const Call& call,
    absl::FunctionRef<absl::Status(const v1::NativeResponse&, const Fd&)> deliver) {
  ASSIGN_OR_RETURN(const auto device, session.Share<Device>(request.device()));
  if (request.has_imported())
    request.set_dma_buf(request.imported().type() == v1::NativeMemory::TYPE_DMA_BUF);
  RETURN_IF_ERROR(CheckNativeRequest(device->info(), request, descriptor));
  RETURN_IF_ERROR(CheckPermission(session, request));
  if (request.replaces() != 0) {
    const Session::Lock state(session);
    ASSIGN_OR_RETURN(const auto* replaced, state->objects().Find<Buffer>(request.replaces()));
    RETURN_IF_ERROR(CheckMovable(**replaced));
    if ((*replaced)->size == 0) return InvalidArgument("an empty buffer has no memory to export");
    request.set_size((*replaced)->size);
  }
  ASSIGN_OR_RETURN(const auto sockets, PacketSocketPair());
  ASSIGN_OR_RETURN(const auto buffer,
                   AllocateNative(session, device, request,
                                  (descriptor.valid() ? descriptor : sockets.second).get()));
  const auto id = static_cast<uint64_t>(buffer->id);
  absl::Cleanup discard = [&] { DiscardNative(*Session::Lock(session), buffer); };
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
    response.mutable_memory()->set_device_uuid(device->info().uuid());
  }
  RETURN_IF_ERROR(deliver(response, exported));
  std::move(discard).Cancel();
  return absl::OkStatus();
}

absl::Status ExchangeMemory(Session& session, const v1::ExchangeMemoryRequest& request) {
  const Session::Lock state(session);
  ASSIGN_OR_RETURN(const auto* first, state->objects().Find<Buffer>(request.buffer()));
  ASSIGN_OR_RETURN(const auto* second, state->objects().Find<Buffer>(request.exported()));
  Buffer& buffer = **first;
  Buffer& exported = **second;
  RETURN_IF_ERROR(CheckMovable(buffer));
  RETURN_IF_ERROR(CheckAlive(exported));
  if (!exported.is_native || exported.image || exported.is_semaphore || exported.address_taken ||
      exported.device != buffer.device || exported.size != buffer.size ||
      exported.charged != buffer.charged || exported.ref_count > 1) {
    return InvalidArgument("buffer ", exported.id, " was not exported to replace ", buffer.id);
  }
  for (const Buffer* each : {&buffer, &exported}) {
    if (!each->known_to_worker || !std::ranges::all_of(each->uses, &Point::ended))
      return InvalidArgument("unfinished work uses buffer ", each->id);
  }
  std::swap(buffer.is_native, exported.is_native);
  std::swap(buffer.address, exported.address);
  buffer.device->worker().Send(wire::ExchangeMemory{buffer.id, exported.id});
  return absl::OkStatus();
}

}  // namespace acceld::core

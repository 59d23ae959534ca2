#include "server/worker/runtime/control_requests.h"

#include <fcntl.h>

#include <array>
#include <cstdio>
#include <memory>
#include <utility>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "acceld/v1/device.pb.h"
#include "acceld/v1/error.pb.h"
#include "backends/features.h"
#include "backends/read_only_memory.h"
#include "base/api/errors.h"
#include "base/ipc/shared_memory.h"
#include "base/ipc/socket.h"
#include "base/os/process.h"
#include "base/status_macros.h"
#include "server/protocol/wire.h"

namespace acceld::worker {
namespace {

absl::StatusOr<std::unique_ptr<backend::Buffer>> MakePeerMemory(
    backend::Device& device, const ControlRequest::PeerMemory& peer, const Fd& socket) {
  if (peer.exports()) {
    ASSIGN_OR_RETURN(auto* exporter, backend::FeatureOf<backend::MemoryExporter>(device));
    Fd descriptor;
    ASSIGN_OR_RETURN(auto buffer, exporter->Export(peer.size(), descriptor));
    RETURN_IF_ERROR(SendPacket(socket.get(), "m", std::array{descriptor.get()}));
    return buffer;
  }
  ASSIGN_OR_RETURN(auto* importer, backend::FeatureOf<backend::MemoryImporter>(device));
  if (!WaitReadable(socket.get(), absl::InfinitePast())) return Internal("nothing was exported");
  ASSIGN_OR_RETURN(Packet packet, ReceivePacket(socket.get()));
  if (packet.descriptors.empty()) return Internal("the export has no descriptor");
  return importer->Import(peer.size(), std::move(packet.descriptors[0]));
}

// In place where the device has the host's memory, and otherwise as a copy that cannot be written.
absl::StatusOr<ExternalMemory> ImportSharedFile(backend::Device& device, const v1::Device& info,
                                                const ControlRequest::ImportShared& shared,
                                                const Fd& file) {
  ASSIGN_OR_RETURN(auto window,
                   MemoryWindow::Map(file.get(), 0, shared.size(), /*writable=*/false));
  if (info.unified_memory()) {
    auto* importer = dynamic_cast<backend::ReadOnlyImporter*>(&device);
    auto buffer = importer != nullptr ? importer->ImportReadOnly(window.bytes()) : nullptr;
    return ExternalMemory{std::move(window), std::move(buffer)};
  }
  auto* memory = dynamic_cast<backend::ReadOnlyMemory*>(&device);
  if (memory == nullptr) return Unsupported("the device has no read-only memory");
  auto copy = memory->CopyReadOnly(window.bytes());
  if (copy.ok()) return ExternalMemory{.buffer = *std::move(copy)};
  if (ReasonOf(copy.status()) == v1::ERROR_REASON_DEVICE_LOST) return copy.status();
  // Some drivers lack it, such as those of virtual GPUs.
  return Unsupported(copy.status().message());
}

}  // namespace

absl::Status HandleControlRequest(backend::Device& device, Programs& programs,
                                  PendingImports& imports, const ControlRequest& request,
                                  const Fd& attachment, ControlReply& reply) {
  if (request.has_load()) {
    RETURN_IF_ERROR(programs.Load(ProgramId{request.id()}, request.load(), reply));
  } else if (request.has_save_program()) {
    RETURN_IF_ERROR(programs.Save(ProgramId{request.save_program().program()}, attachment.get()));
  } else if (request.has_restore_program()) {
    RETURN_IF_ERROR(programs.Restore(request.restore_program(), attachment.get(), reply));
  } else if (request.has_find_symbol()) {
    const ControlRequest::FindSymbol& wanted = request.find_symbol();
    ASSIGN_OR_RETURN(const auto symbol,
                     programs.FindSymbol(ProgramId{wanted.program()}, wanted.name()));
    reply.set_symbol_bytes(symbol->properties().size);
  } else if (request.has_occupancy()) {
    ASSIGN_OR_RETURN(const auto program, programs.Share(ProgramId{request.occupancy().program()}));
    ASSIGN_OR_RETURN(const auto* model,
                     backend::FeatureOf<const backend::OccupancyModel>(*program));
    ASSIGN_OR_RETURN(*reply.mutable_occupancy(), model->Occupy(request.occupancy()));
  } else if (request.has_measure()) {
    if (const auto bytes = programs.UnattributedBytes()) reply.set_unattributed_bytes(*bytes);
  } else if (request.has_import_shared()) {
    ASSIGN_OR_RETURN(ExternalMemory memory, ImportSharedFile(device, programs.device_info(),
                                                             request.import_shared(), attachment));
    imports.Add(BufferId{request.id()}, std::move(memory));
  } else if (request.has_peer_memory()) {
    ASSIGN_OR_RETURN(auto buffer, MakePeerMemory(device, request.peer_memory(), attachment));
    imports.Add(BufferId{request.id()}, {.buffer = std::move(buffer)});
  } else if (request.has_native_memory()) {
    imports.AddNative(BufferId{request.id()},
                      {request.native_memory(), Fd(fcntl(attachment.get(), F_DUPFD_CLOEXEC, 0))});
  } else if (request.has_flush_output()) {
    if (auto* output = dynamic_cast<backend::OutputBuffer*>(&device)) output->FlushOutput();
    (void)std::fflush(stdout);
  }
  return absl::OkStatus();
}

}  // namespace acceld::worker

#include "server/core/transfer/peer_copy.h"

#include <algorithm>
#include <cstdint>
#include <memory>
#include <string>
#include <utility>

#include "absl/base/log_severity.h"
#include "acceld/v1/device.pb.h"
#include "base/bytes.h"
#include "base/ipc/socket.h"
#include "base/os/file.h"
#include "base/status_macros.h"
#include "base/text.h"
#include "server/core/accounting/ledger.h"
#include "server/core/memory/memory_manager.h"
#include "server/core/memory/peer_memory.h"
#include "server/core/model/buffer.h"
#include "server/core/model/device.h"
#include "server/core/model/point.h"
#include "server/core/session/environment.h"
#include "server/core/session/session_state.h"
#include "server/core/session/worker_requests.h"
#include "server/core/util/call.h"
#include "server/core/validation/arguments.h"
#include "server/protocol/control.pb.h"
#include "server/protocol/wire.h"

namespace acceld::core {
namespace {

constexpr uint64_t kPeerMemoryBytes = 64 * kMiB;
// A smaller copy is about as quick through the host, and is not worth the memory.
constexpr uint64_t kMinPeerCopyBytes = kMiB;

bool CanShareMemory(const Device& exporter, const Device& importer) {
  return exporter.info().uuid() == importer.info().uuid() &&
         HasFeature(exporter.info(), v1::FEATURE_MEMORY_EXPORT) &&
         HasFeature(importer.info(), v1::FEATURE_MEMORY_IMPORT);
}

absl::Status AddToWorker(Session& session, const std::shared_ptr<Device>& device, const Fd& socket,
                         PeerMemory& peer) {
  worker::ControlRequest control;
  control.mutable_peer_memory()->set_size(kPeerMemoryBytes);
  control.mutable_peer_memory()->set_exports(peer.buffers.empty());
  const auto take = [&](SessionState&, const worker::ControlReply& reply) {
    peer.buffers.push_back(
        MemoryManager::BindShared(BufferId{reply.id()}, device, kPeerMemoryBytes));
    return absl::OkStatus();
  };
  return CallWorker(session, *device, control, Call(), take, socket.get());
}

// Null if the heap is short of capacity, or a driver declines.
std::unique_ptr<PeerMemory> TakePeerMemory(Session& session,
                                           const std::shared_ptr<Device>& exporter,
                                           const std::shared_ptr<Device>& importer) {
  if (auto idle = Session::Lock(session)->peer_memory().Take(*exporter, *importer)) return idle;
  const Environment& environment = session.environment();
  auto peer = std::make_unique<PeerMemory>(
      Reservation(environment.ledger, {environment.budgets.Heap(exporter->info().heaps(0).id())},
                  Reservation::Kind::kPooled));
  // The descriptor goes from worker to worker, so the daemon has nothing of a driver's.
  const auto sockets = PacketSocketPair();
  if (!sockets.ok() || !peer->charge.TryGrowIfAmple(kPeerMemoryBytes)) return nullptr;
  absl::Status built = AddToWorker(session, exporter, sockets->first, *peer);
  if (built.ok()) built = AddToWorker(session, importer, sockets->second, *peer);
  if (built.ok()) return peer;
  session.Log(absl::LogSeverity::kInfo,
              "a copy goes through the host: " + PrintableLine(built.message(), kKiB));
  Session::Lock(session)->peer_memory().Free(*peer);
  return nullptr;
}

// Copies within one device, and waits for that.
absl::Status CopyWithin(Session::Lock& state, const wire::Submitter& submitter, Buffer& from,
                        uint64_t from_offset, Buffer& to, uint64_t to_offset, uint64_t size) {
  Operation operation{
      .kind = wire::OperationKind::kCopy,
      .body = std::string(BytesOf(wire::Copy{{from.id, from_offset, size}, to.id, to_offset}))};
  operation.submitter = submitter;
  operation.AddAccess({from.id, from_offset, size}, wire::Access::Mode::kRead);
  operation.AddAccess({to.id, to_offset, size}, wire::Access::Mode::kOverwrite);
  ASSIGN_OR_RETURN(const Point point, state->scheduler().SubmitTransfer(from, operation));
  to.NoteUse(*point.owner->AsQueue());
  RETURN_IF_ERROR(state.Await(Call(), [&] { return point.ended(); }));
  return point.outcome().value_or(absl::OkStatus());
}

absl::Status CopyThrough(Session::Lock& state, const CrossCopy& copy, const PeerMemory& peer) {
  const wire::Range& source = copy.places.source.range;
  const uint64_t target_offset = copy.places.target.range.offset;
  for (uint64_t done = 0; done < source.size; done += kPeerMemoryBytes) {
    const uint64_t size = std::min(source.size - done, kPeerMemoryBytes);
    RETURN_IF_ERROR(CopyWithin(state, copy.submitter, *copy.source, source.offset + done,
                               *peer.BufferOn(*copy.source->device), 0, size));
    RETURN_IF_ERROR(CopyWithin(state, copy.submitter, *peer.BufferOn(*copy.target->device), 0,
                               *copy.target, target_offset + done, size));
  }
  return absl::OkStatus();
}

}  // namespace

std::optional<absl::Status> CopyThroughPeerMemory(Session& session, const CrossCopy& copy) {
  std::shared_ptr<Device> exporter = copy.source->device;
  std::shared_ptr<Device> importer = copy.target->device;
  if (!CanShareMemory(*exporter, *importer)) std::swap(exporter, importer);
  const auto& [source, target] = copy.places;
  if (!CanShareMemory(*exporter, *importer) || source.range.size < kMinPeerCopyBytes ||
      source.box.texels() > 0 || target.box.texels() > 0) {
    return std::nullopt;
  }
  std::unique_ptr<PeerMemory> peer = TakePeerMemory(session, exporter, importer);
  if (peer == nullptr) return std::nullopt;
  Session::Lock state(session);
  const absl::Status outcome = CopyThrough(state, copy, *peer);
  if (outcome.ok() && exporter->lost().ok() && importer->lost().ok()) {
    state->peer_memory().Keep(std::move(peer));
  } else {
    state->peer_memory().Free(*peer);
  }
  return outcome;
}

}  // namespace acceld::core

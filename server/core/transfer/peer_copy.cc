#include "server/core/transfer/peer_copy.h"

#include "base/ipc/socket.h"
#include "base/status_macros.h"
#include "server/core/session/worker_requests.h"

namespace acceld::core {
namespace {

constexpr uint64_t kBridgeBytes = 64 * kMiB;
// A smaller copy is about as quick through the host, and is not worth the memory.
constexpr uint64_t kMinBridgedBytes = kMiB;

bool CanBridge(const Device& exporter, const Device& importer) {
  return exporter.info().uuid() == importer.info().uuid() &&
         HasFeature(exporter.info(), v1::FEATURE_MEMORY_EXPORT) &&
         HasFeature(importer.info(), v1::FEATURE_MEMORY_IMPORT);
}

void Demolish(SessionState& state, const Bridge& bridge) {
  for (const auto& end : bridge.ends) state.memory.Free(end);
}

absl::Status AddEnd(Session& session, const std::shared_ptr<Device>& device, const Fd& socket,
                    Bridge& bridge) {
  worker::ControlRequest question;
  question.mutable_bridge()->set_size(kBridgeBytes);
  question.mutable_bridge()->set_exports(bridge.ends.empty());
  const auto take = [&](SessionState& state, const worker::ControlReply& answer) {
    bridge.ends.push_back(state.memory.BindShared(BufferId{answer.id()}, device, kBridgeBytes));
    return absl::OkStatus();
  };
  return Ask(session, *device, question, Call(), take, socket.get());
}

// Null if the heap is short of room, or a driver declines.
std::unique_ptr<Bridge> TakeBridge(Session& session, const std::shared_ptr<Device>& exporter,
                                   const std::shared_ptr<Device>& importer) {
  {
    const Session::Lock state(session);
    const auto idle = std::ranges::find_if(state->bridges, [&](const auto& bridge) {
      return bridge->EndOn(*exporter) != nullptr && bridge->EndOn(*importer) != nullptr;
    });
    if (idle != state->bridges.end()) {
      auto bridge = std::move(*idle);
      state->bridges.erase(idle);
      return bridge;
    }
  }
  const Environment& environment = session.environment();
  auto bridge = std::make_unique<Bridge>(
      Reservation(environment.ledger, {environment.budgets.Heap(exporter->info().heaps(0).id())},
                  Reservation::Kind::kPooled));
  // The descriptor goes from worker to worker, so the daemon holds nothing of a driver's.
  const auto sockets = PacketSocketPair();
  if (!sockets.ok() || !bridge->charge.TryGrowIfAmple(kBridgeBytes)) return nullptr;
  absl::Status built = AddEnd(session, exporter, sockets->first, *bridge);
  if (built.ok()) built = AddEnd(session, importer, sockets->second, *bridge);
  if (built.ok()) return bridge;
  session.Log(absl::LogSeverity::kInfo,
              "a copy goes through the host: " + PrintableLine(built.message(), kKiB));
  Demolish(*Session::Lock(session), *bridge);
  return nullptr;
}

// Copies within one device, and waits for that.
absl::Status Hop(Session::Lock& state, const wire::Submitter& submitter, Buffer& from,
                 uint64_t from_offset, Buffer& to, uint64_t to_offset, uint64_t size) {
  Operation operation{
      .kind = wire::OperationKind::kCopy,
      .body = std::string(BytesOf(wire::Copy{{from.id, from_offset, size}, to.id, to_offset}))};
  operation.submitter = submitter;
  operation.AddAccess({from.id, from_offset, size}, wire::Access::Mode::kRead);
  operation.AddAccess({to.id, to_offset, size}, wire::Access::Mode::kOverwrite);
  ASSIGN_OR_RETURN(const Point point, state->scheduler.SubmitTransfer(from, operation));
  to.NoteUse(*point.track->AsQueue());
  RETURN_IF_ERROR(state.Await(Call(), [&] { return point.ended(); }));
  return point.outcome().value_or(absl::OkStatus());
}

absl::Status Cross(Session::Lock& state, const CrossCopy& copy, const Bridge& bridge) {
  const auto& [source, target, target_offset] = copy.ranges;
  for (uint64_t done = 0; done < source.size; done += kBridgeBytes) {
    const uint64_t size = std::min(source.size - done, kBridgeBytes);
    RETURN_IF_ERROR(Hop(state, copy.submitter, *copy.source, source.offset + done,
                        *bridge.EndOn(*copy.source->device), 0, size));
    RETURN_IF_ERROR(Hop(state, copy.submitter, *bridge.EndOn(*copy.target->device), 0, *copy.target,
                        target_offset + done, size));
  }
  return absl::OkStatus();
}

}  // namespace

std::optional<absl::Status> CopyOverBridge(Session& session, const CrossCopy& copy) {
  std::shared_ptr<Device> exporter = copy.source->device;
  std::shared_ptr<Device> importer = copy.target->device;
  if (!CanBridge(*exporter, *importer)) std::swap(exporter, importer);
  if (!CanBridge(*exporter, *importer) || copy.ranges.source.size < kMinBridgedBytes)
    return std::nullopt;
  std::unique_ptr<Bridge> bridge = TakeBridge(session, exporter, importer);
  if (bridge == nullptr) return std::nullopt;
  Session::Lock state(session);
  const absl::Status outcome = Cross(state, copy, *bridge);
  if (outcome.ok() && exporter->lost.ok() && importer->lost.ok()) {
    state->bridges.push_back(std::move(bridge));
  } else {
    Demolish(*state, *bridge);
  }
  return outcome;
}

void DropBridges(SessionState& state, const Device* device) {
  std::erase_if(state.bridges, [&](const auto& bridge) {
    const bool dropped = device == nullptr || bridge->EndOn(*device) != nullptr;
    if (dropped) Demolish(state, *bridge);
    return dropped;
  });
}

}  // namespace acceld::core

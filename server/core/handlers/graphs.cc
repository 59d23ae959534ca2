#include "server/core/handlers/graphs.h"

#include "base/status_macros.h"
#include "base/text.h"

namespace acceld::core {
namespace {

// Of the host's memory, which no budget counts.
constexpr uint64_t kMaxGraphBytesPerDevice = 128 * kMiB;

}  // namespace

absl::StatusOr<std::shared_ptr<Graph>> MakeGraph(SessionState& state, GraphId id,
                                                 const v1::CreateGraphRequest& request) {
  ASSIGN_OR_RETURN(const auto* found, state.objects.Find<Device>(request.device()));
  Device& device = **found;
  RETURN_IF_ERROR(device.lost);
  auto graph = std::make_shared<Graph>();
  graph->device = *found;
  graph->id = id;
  graph->held_bytes = sizeof(Graph);
  Operation packed;
  RETURN_IF_ERROR(device.Locate(state.validator.ValidateGraph(request, *graph, packed)));
  if (device.graph_bytes + graph->held_bytes > kMaxGraphBytesPerDevice) {
    return device.Locate(LimitExceeded("the session's graphs take ", FormatSize(device.graph_bytes),
                                       ", and this one ", FormatSize(graph->held_bytes),
                                       "; the limit is ", FormatSize(kMaxGraphBytesPerDevice)));
  }
  device.graph_bytes += graph->held_bytes;
  for (const auto& [buffer_id, member] : graph->buffers) Memory::Pin(*member.buffer);
  for (const auto& [program_id, program] : graph->programs) ++program->holds;
  device.Send(wire::CreateGraph{id}, packed.body);
  return graph;
}

void DestroyGraph(SessionState& state, const std::shared_ptr<Graph>& graph) {
  // At once, so that allocations can count on the refunds. Each replay is a use of these as well.
  for (const auto& [id, member] : graph->buffers) state.memory.Unpin(member.buffer);
  state.memory.Release(graph);
}

}  // namespace acceld::core

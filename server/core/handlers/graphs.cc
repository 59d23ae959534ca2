#include "server/core/handlers/graphs.h"

#include "base/status_macros.h"
#include "server/core/memory/memory_manager.h"
#include "server/core/model/device.h"

namespace acceld::core {

absl::StatusOr<std::shared_ptr<Graph>> MakeGraph(SessionState& state, GraphId id,
                                                 const v1::CreateGraphRequest& request) {
  ASSIGN_OR_RETURN(const auto* found, state.objects().Find<Device>(request.device()));
  Device& device = **found;
  RETURN_IF_ERROR(device.lost());
  auto graph = std::make_shared<Graph>();
  graph->device = *found;
  graph->id = id;
  graph->host_bytes = sizeof(Graph);
  const auto nodes = state.validator().ValidateGraph(request, *graph);
  RETURN_IF_ERROR(device.Locate(nodes.status()));
  RETURN_IF_ERROR(device.Locate(device.memory().AddGraph(graph->host_bytes)));
  for (const auto& [buffer_id, member] : graph->buffers) MemoryManager::Pin(*member.buffer);
  for (const auto& [program_id, program] : graph->programs) ++program->ref_count;
  device.worker().Send(wire::CreateGraph{id}, *nodes);
  return graph;
}

void DestroyGraph(SessionState& state, const std::shared_ptr<Graph>& graph) {
  // At once, so that allocations can count on the refunds. Each replay is a use of these as well.
  for (const auto& [id, member] : graph->buffers) state.memory().Unpin(member.buffer);
  state.memory().Release(graph);
}

}  // namespace acceld::core

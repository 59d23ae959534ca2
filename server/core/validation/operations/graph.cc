#include "server/core/validation/operations/graph.h"

#include <cstddef>
#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/str_cat.h"
#include "base/api/buffer_ids.h"
#include "base/api/errors.h"
#include "base/bytes.h"
#include "base/status_macros.h"
#include "base/text.h"
#include "server/core/model/operation.h"
#include "server/core/validation/checks.h"
#include "server/core/validation/operations/operations.h"
#include "server/protocol/wire.h"

namespace acceld::core {
namespace {

// The limit on OperationBuilder::GraphCounts::batch_work.
constexpr uint64_t kMaxGraphWork = 32 * kMiB;
constexpr uint64_t kMaxGraphBytes = 4 * kMiB;
// What the daemon keeps for a node or a buffer of a graph, besides the node's bytes.
constexpr uint64_t kEntryBytes = 64;

// A replay's patches, by what they change.
struct Patches {
  absl::flat_hash_map<uint64_t, uint64_t> buffers;
  // Every node that changes, with the patches of its arguments.
  std::map<uint16_t, std::vector<const v1::Replay::ArgumentPatch*>> nodes;
};

absl::Status Sort(const v1::Replay& replay, const Graph& graph, Patches& patches) {
  for (const v1::Replay::BufferPatch& patch : replay.buffers()) {
    const auto member = graph.buffers.find(patch.recorded());
    if (member == graph.buffers.end()) {
      return InvalidArgument("graph ", graph.id, " was not recorded with buffer ",
                             patch.recorded());
    }
    if (!patches.buffers.emplace(patch.recorded(), patch.replacement()).second) {
      return InvalidArgument("buffer ", patch.recorded(), " is replaced twice");
    }
    for (const uint16_t node : member->second.nodes) patches.nodes[node];
  }
  for (const v1::Replay::ArgumentPatch& patch : replay.arguments()) {
    if (patch.node() >= graph.nodes.size()) {
      return InvalidArgument("graph ", graph.id, " has no node ", patch.node(), "; it has ",
                             graph.nodes.size());
    }
    patches.nodes[patch.node()].push_back(&patch);
  }
  return absl::OkStatus();
}

v1::BufferRange WholeBuffer(uint64_t id) {
  v1::BufferRange range;
  range.set_buffer(id);
  return range;
}

absl::Status CheckNode(uint16_t index, const v1::GraphNode& node, OperationBuilder& builder) {
  std::string& body = builder.operation().body;
  const size_t start = body.size();
  body += BytesOf(wire::Node{});
  std::string& accesses = builder.operation().accesses;
  accesses.clear();
  absl::Status status = CheckOperation(node, builder);
  if (builder.operation().cross_copy)
    status = InvalidArgument("a graph cannot copy between devices");
  if (!status.ok()) return WithContext(status, absl::StrCat("node ", index));
  if (body.size() - builder.graph_counts().access_bytes > kMaxGraphBytes) {
    return LimitExceeded("at node ", index, " the graph passes its limit of ",
                         FormatSize(kMaxGraphBytes));
  }
  const wire::Node header{index, builder.operation().kind,
                          static_cast<uint32_t>(body.size() - start - sizeof(wire::Node)),
                          static_cast<uint32_t>(accesses.size() / sizeof(wire::Access))};
  body.replace(start, sizeof(header), BytesOf(header));
  body += accesses;
  builder.graph_counts().access_bytes += accesses.size() + sizeof(header.access_count);
  return absl::OkStatus();
}

absl::Status CheckPatches(const v1::Replay& replay, const Graph& graph, OperationBuilder& builder) {
  Patches patches;
  const absl::Status sorted = Sort(replay, graph, patches);
  builder.graph_counts().batch_work += patches.nodes.size() * sizeof(wire::Range);
  RETURN_IF_ERROR(sorted);
  v1::GraphNode node;
  for (const auto& [index, arguments] : patches.nodes) {
    if (!node.ParseFromString(graph.nodes[index])) return Internal("a stored node is corrupt");
    ChangeBufferIds(node, [&](uint64_t id) {
      const auto patch = patches.buffers.find(id);
      return patch == patches.buffers.end() ? id : patch->second;
    });
    for (const v1::Replay::ArgumentPatch* patch : arguments) {
      const int count = node.launch().arguments_size();
      if (std::cmp_greater_equal(patch->argument(), count)) {
        return InvalidArgument("node ", index, " has no argument ", patch->argument(), "; it has ",
                               count);
      }
      *node.mutable_launch()->mutable_arguments(static_cast<int>(patch->argument())) =
          patch->value();
    }
    RETURN_IF_ERROR(CheckNode(index, node, builder));
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status CheckGraph(const v1::CreateGraphRequest& request, Graph& graph,
                        OperationBuilder& builder) {
  if (std::cmp_greater(request.nodes_size(), wire::kMaxGraphNodes)) {
    return LimitExceeded("the graph has ", request.nodes_size(), " nodes; the limit is ",
                         wire::kMaxGraphNodes);
  }
  const Operation& packed = builder.operation();
  // A copy of each, from which fields that would be kept for nothing can be dropped.
  for (v1::GraphNode node : request.nodes()) {
    const auto index = static_cast<uint16_t>(graph.nodes.size());
    RETURN_IF_ERROR(CheckNode(index, node, builder));
    ForEachBufferId(node, [&](uint64_t id) {
      Graph::Member& member = graph.buffers[id];
      member.buffer = **builder.FindBuffer(id);
      if (member.nodes.empty() || member.nodes.back() != index) member.nodes.push_back(index);
    });
    for (std::string_view accesses = packed.accesses; !accesses.empty();) {
      const auto [range, mode] = wire::Take<wire::Access>(accesses);
      if (mode == wire::Access::Mode::kModify || mode == wire::Access::Mode::kOverwrite)
        graph.buffers[static_cast<uint64_t>(range.buffer)].written = true;
    }
    if (node.has_launch())
      graph.programs[node.launch().program()] = **builder.FindProgram(node.launch().program());
    node.DiscardUnknownFields();
    graph.host_bytes += graph.nodes.emplace_back(node.SerializeAsString()).size() + kEntryBytes;
  }
  graph.packed_bytes = packed.body.size() - builder.graph_counts().access_bytes;
  graph.host_bytes += packed.body.size() + graph.buffers.size() * kEntryBytes;
  return absl::OkStatus();
}

absl::Status Check(const v1::Replay& replay, OperationBuilder& builder) {
  ASSIGN_OR_RETURN(const auto* found, builder.objects().Find<Graph>(replay.graph()));
  Graph& graph = **found;
  RETURN_IF_ERROR(graph.device->lost());
  RETURN_IF_ERROR(CheckSameDevice(Graph::kKind, replay.graph(), graph, builder.device()));
  if (builder.graph_counts().batch_work > kMaxGraphWork) {
    return LimitExceeded("the batch's replays touch more than ", FormatSize(kMaxGraphWork),
                         " of their graphs; send them in several batches");
  }
  builder.BeginReplay(graph);
  builder.graph_counts().batch_work += graph.buffers.size() * sizeof(void*);

  // Even those that are replaced: the backend's own graph may still name them.
  for (const auto& [id, member] : graph.buffers) RETURN_IF_ERROR(builder.Use(member.buffer));
  builder.operation().body = BytesOf(graph.id);
  const absl::Status status = CheckPatches(replay, graph, builder);
  builder.graph_counts().batch_work +=
      builder.operation().body.size() - builder.graph_counts().access_bytes;
  builder.operation().accesses.clear();

  builder.operation().kernel = {};
  builder.operation().implied_bytes = graph.packed_bytes;
  return status;
}

void AddOutputs(const v1::Replay& replay, OperationBuilder& builder) {
  Graph* graph = builder.objects().Peek<Graph>(replay.graph());
  for (const auto& patch : replay.arguments()) builder.AddOutputs(patch.value());
  for (const auto& patch : replay.buffers()) {
    const bool known = graph != nullptr && graph->buffers.contains(patch.recorded());
    if (!known || graph->buffers.at(patch.recorded()).written)
      builder.AddOutput(WholeBuffer(patch.replacement()));
  }
  if (graph == nullptr) return;
  // Twice the limit, so that this also covers a replay which the limit has refused.
  const bool affordable = builder.graph_counts().batch_work <= 2 * kMaxGraphWork;
  if (affordable) builder.graph_counts().batch_work += graph->buffers.size() * sizeof(void*);
  if (builder.IsOnDevice(*graph)) {
    // The worker finds the outputs in its own copy of the graph.
    builder.AddResource(*graph);
    builder.operation().kind = wire::OperationKind::kReplay;
    builder.operation().body = BytesOf(graph->id);
  }
  if (!affordable) return;
  for (const auto& [id, member] : graph->buffers) {
    if (!member.written) continue;
    if (builder.IsOnDevice(*graph)) {
      builder.Use(member.buffer).IgnoreError();
    } else {
      builder.AddOutput(WholeBuffer(id));
    }
  }
}

}  // namespace acceld::core

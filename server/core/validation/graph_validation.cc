// The Validator's part for graphs and their replays.
#include <map>

#include "base/api/buffer_ids.h"
#include "base/status_macros.h"
#include "base/text.h"
#include "server/core/validation/validation.h"

namespace acceld::core {
namespace {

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

}  // namespace

absl::Status Validator::ValidateNode(uint16_t index, const v1::GraphNode& node) {
  std::string& body = operation_->body;
  const size_t start = body.size();
  body += BytesOf(wire::Node{});
  std::string& accesses = operation_->accesses;
  accesses.clear();
  absl::Status status;
  if (node.has_launch()) {
    status = ValidateLaunch(node.launch());
  } else if (node.has_copy()) {
    status = ValidateCopy(node.copy());
  } else if (node.has_fill()) {
    status = ValidateFill(node.fill());
  } else if (node.has_update()) {
    status = ValidateUpdate(node.update());
  } else if (node.has_strided_copy()) {
    status = ValidateStridedCopy(node.strided_copy());
  } else if (node.has_gemm()) {
    status = ValidateGemm(node.gemm());
  } else {
    status = InvalidArgument("it is empty, or of a kind that this daemon does not know");
  }
  if (operation_->cross_copy) status = InvalidArgument("a graph cannot copy between devices");
  if (!status.ok()) return WithContext(status, absl::StrCat("node ", index));
  if (body.size() - node_access_bytes_ > kMaxGraphBytes) {
    return LimitExceeded("at node ", index, " the graph passes its limit of ",
                         FormatSize(kMaxGraphBytes));
  }
  const wire::Node header{index, operation_->kind,
                          static_cast<uint32_t>(body.size() - start - sizeof(wire::Node)),
                          static_cast<uint32_t>(accesses.size() / sizeof(wire::Access))};
  body.replace(start, sizeof(header), BytesOf(header));
  body += accesses;
  node_access_bytes_ += accesses.size() + sizeof(header.access_count);
  return absl::OkStatus();
}

absl::Status Validator::ValidateGraph(const v1::CreateGraphRequest& request, Graph& graph,
                                      Operation& packed) {
  if (std::cmp_greater(request.nodes_size(), wire::kMaxGraphNodes)) {
    return LimitExceeded("the graph has ", request.nodes_size(), " nodes; the limit is ",
                         wire::kMaxGraphNodes);
  }
  Begin(graph.device.get(), packed);
  // A copy of each, from which fields that would be kept for nothing can be dropped.
  for (v1::GraphNode node : request.nodes()) {
    const auto index = static_cast<uint16_t>(graph.nodes.size());
    RETURN_IF_ERROR(ValidateNode(index, node));
    ForEachBufferId(node, [&](uint64_t id) {
      Graph::Member& member = graph.buffers[id];
      member.buffer = **FindBuffer(id);
      if (member.nodes.empty() || member.nodes.back() != index) member.nodes.push_back(index);
    });
    for (std::string_view accesses = packed.accesses; !accesses.empty();) {
      const auto [range, mode] = wire::Take<wire::Access>(accesses);
      if (mode == wire::Access::Mode::kModify || mode == wire::Access::Mode::kOverwrite)
        graph.buffers[static_cast<uint64_t>(range.buffer)].written = true;
    }
    if (node.has_launch())
      graph.programs[node.launch().program()] = **FindProgram(node.launch().program());
    node.DiscardUnknownFields();
    graph.held_bytes += graph.nodes.emplace_back(node.SerializeAsString()).size() + kEntryBytes;
  }
  graph.packed_bytes = packed.body.size() - node_access_bytes_;
  graph.held_bytes += packed.body.size() + graph.buffers.size() * kEntryBytes;
  return absl::OkStatus();
}

absl::Status Validator::ValidateReplay(const v1::Replay& replay) {
  ASSIGN_OR_RETURN(const auto* found, objects_.Find<Graph>(replay.graph()));
  Graph& graph = **found;
  RETURN_IF_ERROR(graph.device->lost);
  RETURN_IF_ERROR(CheckSameDevice(Graph::kKind, replay.graph(), graph, *device_));
  if (graph_work_ > kMaxGraphWork) {
    return LimitExceeded("the batch's replays touch more than ", FormatSize(kMaxGraphWork),
                         " of their graphs; send them in several batches");
  }
  graph_ = &graph;
  graph_work_ += graph.buffers.size() * sizeof(void*);
  resources_.push_back(&graph);
  // Even those that are replaced: the backend's own graph may still name them.
  for (const auto& [id, member] : graph.buffers) RETURN_IF_ERROR(Use(member.buffer));
  operation_->body = BytesOf(graph.id);
  const absl::Status status = ValidatePatches(replay);
  graph_work_ += operation_->body.size() - node_access_bytes_;
  operation_->accesses.clear();
  operation_->kind = wire::OperationKind::kReplay;
  operation_->kernel = {};
  operation_->implied_bytes = graph.packed_bytes;
  return status;
}

absl::Status Validator::ValidatePatches(const v1::Replay& replay) {
  Patches patches;
  const absl::Status sorted = Sort(replay, *graph_, patches);
  graph_work_ += patches.nodes.size() * sizeof(wire::Range);
  RETURN_IF_ERROR(sorted);
  v1::GraphNode node;
  for (const auto& [index, arguments] : patches.nodes) {
    if (!node.ParseFromString(graph_->nodes[index])) return Internal("a stored node is corrupt");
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
    RETURN_IF_ERROR(ValidateNode(index, node));
  }
  return absl::OkStatus();
}

}  // namespace acceld::core

#include "server/worker/runtime/commands/graph.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "base/api/errors.h"
#include "base/status_macros.h"

namespace acceld::worker {

Graph::Graph(backend::Device& device, CommandDecoder& decoder, std::string_view nodes,
             bool try_native)
    : device_(device),
      decoder_(decoder),
      bytes_(nodes),
      nodes_(Split(bytes_)),
      try_native_(try_native),
      constants_(device),
      recorded_(&constants_) {}

std::vector<Graph::Node> Graph::Split(std::string_view nodes) {
  std::vector<Node> split;
  while (!nodes.empty()) {
    const auto node = wire::Take<wire::Node>(nodes);
    split.push_back({node.index, node.kind, wire::TakeBytes(nodes, node.size),
                     wire::TakeBytes(nodes, node.access_count * sizeof(wire::Access))});
  }
  return split;
}

absl::Status Graph::Replay(WorkerQueue& queue, std::string_view patches) {
  if (std::exchange(try_native_, false)) BuildNative();
  const std::vector<Node> changes = Split(patches);
  if (native_ != nullptr && PatchNative(changes)) return queue.Enqueue(*native_);
  return ForEachNode(changes, [&](const Node& node) {
    const absl::Status status = decoder_.Decode(node.kind, node.body, queue);
    return status.ok() ? status : WithContext(status, absl::StrCat("node ", node.index));
  });
}

void Graph::AppendAccesses(std::string_view patches, std::vector<std::string_view>& lists) const {
  ForEachNode(Split(patches), [&](const Node& node) {
    lists.push_back(node.accesses);
    return absl::OkStatus();
  }).IgnoreError();
}

absl::Status Graph::ForEachNode(const std::vector<Node>& patches,
                                absl::FunctionRef<absl::Status(const Node&)> visit) const {
  auto patch = patches.begin();
  for (const Node& node : nodes_)
    RETURN_IF_ERROR(visit(patch != patches.end() && patch->index == node.index ? *patch++ : node));
  return absl::OkStatus();
}

void Graph::BuildNative() {
  starts_ = {0};
  for (const Node& node : nodes_) {
    // Replaying node by node either does without a recording, or meets the error and reports it.
    if (!decoder_.Decode(node.kind, node.body, recorded_).ok()) return;
    starts_.push_back(recorded_.commands().size());
  }
  if (!recorded_.commands().empty() && recorded_.library_calls().empty())
    native_ = device_.CreateGraph(recorded_.commands());
}

bool Graph::PatchNative(const std::vector<Node>& patches) {
  for (auto stale = patched_.begin(); stale != patched_.end();) {
    const uint32_t index = stale->first;
    if (std::ranges::binary_search(patches, index, {}, &Node::index)) {
      ++stale;
      continue;
    }
    if (!native_->Replace(starts_[index], recorded_.commands()[starts_[index]])) return false;
    stale = patched_.erase(stale);
  }
  return std::ranges::all_of(patches, [this](const Node& patch) { return PatchNative(patch); });
}

bool Graph::PatchNative(const Node& patch) {
  const auto present = patched_.find(patch.index);
  if (patch.body == (present != patched_.end() ? present->second : nodes_[patch.index].body)) {
    return true;
  }
  const size_t start = starts_[patch.index];
  Recording wanted(nullptr);
  // Only one command for one of its kind, so that a refusal leaves nothing half changed.
  if (starts_[patch.index + 1] != start + 1 ||
      !decoder_.Decode(patch.kind, patch.body, wanted).ok() || wanted.commands().size() != 1 ||
      !wanted.library_calls().empty() ||
      wanted.commands()[0].index() != recorded_.commands()[start].index() ||
      !native_->Replace(start, wanted.commands()[0])) {
    return false;
  }
  patched_[patch.index] = patch.body;
  return true;
}

}  // namespace acceld::worker

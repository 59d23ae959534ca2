#include "backends/cuda/graph.h"

#include <algorithm>
#include <cstddef>
#include <vector>

#include "absl/functional/overload.h"
#include "absl/status/status.h"
#include "backends/cuda/arguments.h"
#include "backends/cuda/program.h"
#include "backends/cuda/queue.h"

namespace acceld::backend::cuda {
namespace {

// Calls `use` with the driver's description of the node for `command`, if it makes a plain one.
template <typename User>
CUresult WithNodeParameters(const Command& command, User use) {
  const auto use_copy = [&](const Copy& copy) {
    CUDA_MEMCPY3D node{};
    node.srcMemoryType = node.dstMemoryType = CU_MEMORYTYPE_UNIFIED;
    node.srcDevice = AddressOf(copy.source.buffer, copy.source.offset);
    node.dstDevice = AddressOf(copy.target, copy.target_offset);
    node.WidthInBytes = copy.source.size;
    node.Height = node.Depth = 1;
    return use(node);
  };
  const auto use_strided = [&](const StridedCopy& copy) {
    return ForEachPiece(copy, [&](const CUDA_MEMCPY3D& node) {
      const bool whole = node.Height == copy.shape.rows && node.Depth == copy.shape.slices;
      return whole ? use(node) : CUDA_ERROR_NOT_SUPPORTED;
    });
  };
  const auto use_fill = [&](const Fill& fill) {
    return use(CUDA_MEMSET_NODE_PARAMS{.dst = AddressOf(fill.range.buffer, fill.range.offset),
                                       .value = fill.pattern,
                                       .elementSize = sizeof(fill.pattern),
                                       .width = fill.range.size / sizeof(fill.pattern),
                                       .height = 1});
  };
  const auto use_dispatch = [&](const Dispatch& dispatch) {
    if (HasAttributes(dispatch)) return CUDA_ERROR_NOT_SUPPORTED;
    ParameterBlock parameters(dispatch.parameters);
    return use(CUDA_KERNEL_NODE_PARAMS{
        .func = static_cast<const CudaProgram*>(dispatch.program)->function(dispatch.kernel),
        .gridDimX = dispatch.grid[0],
        .gridDimY = dispatch.grid[1],
        .gridDimZ = dispatch.grid[2],
        .blockDimX = dispatch.block[0],
        .blockDimY = dispatch.block[1],
        .blockDimZ = dispatch.block[2],
        .sharedMemBytes = dispatch.shared_bytes,
        .extra = parameters.extra()});
  };
  return std::visit(absl::Overload(use_copy, use_strided, use_fill, use_dispatch), command);
}

class CudaGraph final : public Graph {
 public:
  explicit CudaGraph(const Context& context) : api_(*context.api), context_(context.handle) {}
  ~CudaGraph() override {
    if (executable_ != nullptr) api_.cuGraphExecDestroy(executable_);
    if (graph_ != nullptr) api_.cuGraphDestroy(graph_);
  }

  bool Build(std::span<const Command> commands) {
    return api_.cuGraphCreate(&graph_, 0) == CUDA_SUCCESS &&
           std::ranges::all_of(commands, [this](const Command& next) { return Append(next); }) &&
           api_.cuGraphInstantiateWithFlags(&executable_, graph_, 0) == CUDA_SUCCESS;
  }

  absl::Status EnqueueOn(Queue& queue) override {
    return api_.Check(api_.cuGraphLaunch(executable_, static_cast<CudaQueue&>(queue).stream()),
                      "cuGraphLaunch");
  }

  bool Replace(size_t index, const Command& command) override {
    CUgraphNode node = nodes_[index];
    const auto set = absl::Overload(
        [&](const CUDA_MEMCPY3D& copy) {
          return api_.cuGraphExecMemcpyNodeSetParams(executable_, node, &copy, context_);
        },
        [&](const CUDA_MEMSET_NODE_PARAMS& fill) {
          return api_.cuGraphExecMemsetNodeSetParams(executable_, node, &fill, context_);
        },
        [&](const CUDA_KERNEL_NODE_PARAMS& launch) {
          return api_.cuGraphExecKernelNodeSetParams(executable_, node, &launch);
        });
    return WithNodeParameters(command, set) == CUDA_SUCCESS;
  }

 private:
  bool Append(const Command& command) {
    const CUgraphNode* previous = nodes_.empty() ? nullptr : &nodes_.back();
    const size_t count = nodes_.empty() ? 0 : 1;
    CUgraphNode node = nullptr;
    const auto add = absl::Overload(
        [&](const CUDA_MEMCPY3D& copy) {
          return api_.cuGraphAddMemcpyNode(&node, graph_, previous, count, &copy, context_);
        },
        [&](const CUDA_MEMSET_NODE_PARAMS& fill) {
          return api_.cuGraphAddMemsetNode(&node, graph_, previous, count, &fill, context_);
        },
        [&](const CUDA_KERNEL_NODE_PARAMS& launch) {
          return api_.cuGraphAddKernelNode(&node, graph_, previous, count, &launch);
        });
    if (WithNodeParameters(command, add) != CUDA_SUCCESS) return false;
    nodes_.push_back(node);
    return true;
  }

  const Api& api_;
  CUcontext context_;
  // Changing the executable takes the handles of this graph's nodes.
  CUgraph graph_ = nullptr;
  std::vector<CUgraphNode> nodes_;
  CUgraphExec executable_ = nullptr;
};

}  // namespace

std::unique_ptr<Graph> BuildGraph(const Context& context, std::span<const Command> commands) {
  auto graph = std::make_unique<CudaGraph>(context);
  if (!graph->Build(commands)) return nullptr;
  return graph;
}

}  // namespace acceld::backend::cuda

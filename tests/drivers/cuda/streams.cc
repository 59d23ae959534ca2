// Streams, events, copies and graphs. Each stream is a thread.
#include <cuda.h>

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <deque>
#include <memory>
#include <mutex>
#include <utility>
#include <variant>
#include <vector>

#include "tests/drivers/cuda/arrays.h"
#include "tests/drivers/cuda/context.h"
#include "tests/drivers/parts.h"

namespace acceld::test::cuda {
namespace {

// When a stream passed a point; 0 before that.
using Stamp = std::shared_ptr<std::atomic<int64_t>>;

Stamp PushStamp(CUstream stream) {
  Stamp stamp = std::make_shared<std::atomic<int64_t>>();
  stream->tasks.Push([stamp] {
    *stamp = NowInNanos();
    stamp->notify_all();
  });
  return stamp;
}

CUDA_MEMCPY3D LinearCopy(CUdeviceptr to, CUdeviceptr from, size_t size) {
  CUDA_MEMCPY3D copy{};
  copy.srcMemoryType = copy.dstMemoryType = CU_MEMORYTYPE_UNIFIED;
  copy.srcDevice = from;
  copy.dstDevice = to;
  copy.WidthInBytes = size;
  copy.Height = copy.Depth = 1;
  return copy;
}

// One end of a copy.
struct Box {
  uint64_t Row(size_t slice, size_t row) const { return start + (slice * height + row) * pitch; }

  // Null if the driver would refuse it.
  Use Find(const CUDA_MEMCPY3D& copy) const {
    if (copy.Height * copy.Depth > 1 && (pitch < copy.WidthInBytes || pitch > INT32_MAX)) return {};
    if (copy.Depth > 1 && height < copy.Height) return {};
    const uint64_t end = Row(copy.Depth - 1, copy.Height - 1) + copy.WidthInBytes;
    return CurrentContext()->memory.Find(start, end - start);
  }

  uint64_t start;
  size_t pitch;
  size_t height;
};

bool CanWrite(const Use& use) {
  return use != nullptr && use->access == CU_MEM_ACCESS_FLAGS_PROT_READWRITE;
}

// A launch's arguments are copied at once, and the others find their memory at each replay.
using Node = std::variant<CUDA_MEMCPY3D, CUDA_MEMSET_NODE_PARAMS, Work>;

CUresult Prepare(const Node& node, Work& work) {
  if (const auto* copy = std::get_if<CUDA_MEMCPY3D>(&node)) return PrepareCopy(*copy, work);
  if (const auto* fill = std::get_if<CUDA_MEMSET_NODE_PARAMS>(&node)) {
    Require(fill->elementSize == 4 && fill->height == 1, "a fill is one row of words");
    return PrepareFill(fill->dst, fill->value, fill->width, work);
  }
  return Answer(&work, std::get<Work>(node));
}

}  // namespace

CUresult PrepareCopy(const CUDA_MEMCPY3D& copy, Work& work) {
  CUDA_TRY(CheckContext());
  if (copy.srcMemoryType == CU_MEMORYTYPE_ARRAY || copy.dstMemoryType == CU_MEMORYTYPE_ARRAY)
    return PrepareArrayCopy(copy, work);
  Require(copy.srcMemoryType == CU_MEMORYTYPE_UNIFIED && copy.dstMemoryType == copy.srcMemoryType,
          "a copy is between unified addresses");
  if (copy.WidthInBytes * copy.Height * copy.Depth == 0) return CUDA_ERROR_INVALID_VALUE;
  const Box from{copy.srcDevice, copy.srcPitch, copy.srcHeight};
  const Box to{copy.dstDevice, copy.dstPitch, copy.dstHeight};
  const std::pair used(from.Find(copy), to.Find(copy));
  if (used.first == nullptr || !CanWrite(used.second)) return CUDA_ERROR_INVALID_VALUE;
  return Answer(&work, [=, held = used] {
    for (size_t slice = 0; slice < copy.Depth; ++slice) {
      for (size_t row = 0; row < copy.Height; ++row)
        std::memcpy(HostPointer(to.Row(slice, row)), HostPointer(from.Row(slice, row)),
                    copy.WidthInBytes);
    }
  });
}

CUresult PrepareFill(CUdeviceptr address, uint32_t value, uint64_t count, Work& work) {
  CUDA_TRY(CheckContext());
  const Use used = CurrentContext()->memory.Find(address, count * sizeof(value));
  if (!CanWrite(used) || address % sizeof(value) != 0) return CUDA_ERROR_INVALID_VALUE;
  return Answer(&work, [=, held = used] {
    std::fill_n(reinterpret_cast<uint32_t*>(HostPointer(address)), count, value);
  });
}

}  // namespace acceld::test::cuda

using acceld::test::Require;
using namespace acceld::test::cuda;  // NOLINT(google-build-using-namespace)

// NOLINTBEGIN(readability-identifier-naming,readability-inconsistent-declaration-parameter-name)
struct CUevent_st {
  unsigned flags = 0;
  Stamp stamp;
};

struct CUgraphNode_st {
  size_t index;
  Node node;
};

struct CUgraph_st {
  std::deque<CUgraphNode_st> nodes;
};

struct CUgraphExec_st {
  std::vector<Node> nodes;
};

namespace {

CUresult Append(CUgraphNode* out, CUgraph graph, const CUgraphNode* after, size_t count,
                Node node) {
  Require(graph->nodes.empty() ? count == 0 : count == 1 && *after == &graph->nodes.back(),
          "each node of a graph follows the one before it");
  Work unused;
  CUDA_TRY(Prepare(node, unused));
  return Answer(out, &graph->nodes.emplace_back(graph->nodes.size(), std::move(node)));
}

CUresult Replace(CUgraphExec graph, CUgraphNode old, Node node) {
  if (old->node.index() != node.index()) return CUDA_ERROR_INVALID_VALUE;
  Work unused;
  CUDA_TRY(Prepare(node, unused));
  return Answer(&graph->nodes.at(old->index), std::move(node));
}

CUresult ElapsedTime(float* milliseconds, CUevent start, CUevent end) {
  CUDA_TRY(CheckDriver());
  if (((start->flags | end->flags) & CU_EVENT_DISABLE_TIMING) != 0 || start->stamp == nullptr ||
      end->stamp == nullptr) {
    return CUDA_ERROR_INVALID_HANDLE;
  }
  if (*start->stamp == 0 || *end->stamp == 0) return CUDA_ERROR_NOT_READY;
  return Answer(milliseconds, static_cast<double>(*end->stamp - *start->stamp) / 1e6);
}

}  // namespace

CUresult CUstream_st::Push(Work work) {
  tasks.Push([work = std::move(work)] {
    if (FaultError() == CUDA_SUCCESS) work();
  });
  return CUDA_SUCCESS;
}

void CUstream_st::Synchronize() { PushStamp(this)->wait(0); }

CUresult cuStreamCreate(CUstream* out, unsigned flags) {
  CUDA_TRY(CheckContext());
  Require(flags == CU_STREAM_NON_BLOCKING, "no stream is ordered with the default one");
  CUcontext context = CurrentContext();
  const std::scoped_lock lock(context->mutex);
  return Answer(out, *context->streams.insert(new CUstream_st{context}).first);
}

CUresult cuStreamDestroy(CUstream stream) {
  if (stream != nullptr) {
    const std::scoped_lock lock(stream->context->mutex);
    stream->context->streams.erase(stream);
  }
  return Destroy(stream);
}

CUresult cuStreamSynchronize(CUstream stream) {
  if (stream == CU_STREAM_LEGACY) stream = nullptr;
  CUcontext context = stream != nullptr ? stream->context : CurrentContext();
  if (context == nullptr) return CheckContext();
  if (stream != nullptr) stream->Synchronize();
  context->FlushOutput();
  return CheckDriver();
}

CUresult cuStreamWaitEvent(CUstream stream, CUevent event, unsigned flags) {
  CUDA_TRY(CheckStream(stream));
  Require(flags == 0 && event->stamp != nullptr, "a stream waits for a recorded event");
  return stream->Push([stamp = event->stamp] { stamp->wait(0); });
}

CUresult cuEventCreate(CUevent* out, unsigned flags) {
  CUDA_TRY(CheckContext());
  return Answer(out, new CUevent_st{flags});
}

CUresult cuEventDestroy(CUevent event) { return Destroy(event); }

CUresult cuEventRecord(CUevent event, CUstream stream) {
  CUDA_TRY(CheckStream(stream));
  return Answer(&event->stamp, PushStamp(stream));
}

CUresult cuEventQuery(CUevent event) {
  // In this order, since a kernel's fault comes before the stamp that follows it.
  const bool passed = event->stamp == nullptr || *event->stamp != 0;
  CUDA_TRY(CheckDriver());
  return passed ? CUDA_SUCCESS : CUDA_ERROR_NOT_READY;
}

#undef cuEventElapsedTime
CUDA_SINCE(0, cuEventElapsedTime, ElapsedTime);
CUDA_SINCE(12080, cuEventElapsedTime_v2, ElapsedTime);

CUresult cuMemcpy3DAsync(const CUDA_MEMCPY3D* copy, CUstream stream) {
  CUDA_TRY(CheckStream(stream));
  Work work;
  CUDA_TRY(PrepareCopy(*copy, work));
  return stream->Push(std::move(work));
}

CUresult cuMemcpyAsync(CUdeviceptr to, CUdeviceptr from, size_t size, CUstream stream) {
  const CUDA_MEMCPY3D copy = LinearCopy(to, from, size);
  return cuMemcpy3DAsync(&copy, stream);
}

CUresult cuMemcpyDtoH(void* to, CUdeviceptr from, size_t size) {
  CUDA_TRY(CheckContext());
  if (CurrentContext()->memory.Find(from, size) == nullptr) return CUDA_ERROR_INVALID_VALUE;
  std::memcpy(to, HostPointer(from), size);
  return CUDA_SUCCESS;
}

CUresult cuMemcpyHtoD(CUdeviceptr to, const void* from, size_t size) {
  CUDA_TRY(CheckContext());
  if (!CanWrite(CurrentContext()->memory.Find(to, size))) return CUDA_ERROR_INVALID_VALUE;
  std::memcpy(HostPointer(to), from, size);
  return CUDA_SUCCESS;
}

CUresult cuMemsetD32Async(CUdeviceptr address, unsigned value, size_t count, CUstream stream) {
  CUDA_TRY(CheckStream(stream));
  Work work;
  CUDA_TRY(PrepareFill(address, value, count, work));
  return stream->Push(std::move(work));
}

CUresult cuGraphCreate(CUgraph* out, unsigned flags) {
  CUDA_TRY(CheckDriver());
  return flags == 0 ? Answer(out, new CUgraph_st) : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuGraphDestroy(CUgraph graph) { return Destroy(graph); }
CUresult cuGraphExecDestroy(CUgraphExec graph) { return Destroy(graph); }

CUresult cuGraphAddMemcpyNode(CUgraphNode* out, CUgraph graph, const CUgraphNode* after,
                              size_t count, const CUDA_MEMCPY3D* copy, CUcontext) {
  return Append(out, graph, after, count, *copy);
}

CUresult cuGraphAddMemsetNode(CUgraphNode* out, CUgraph graph, const CUgraphNode* after,
                              size_t count, const CUDA_MEMSET_NODE_PARAMS* fill, CUcontext) {
  return Append(out, graph, after, count, *fill);
}

CUresult cuGraphAddKernelNode(CUgraphNode* out, CUgraph graph, const CUgraphNode* after,
                              size_t count, const CUDA_KERNEL_NODE_PARAMS* launch) {
  Work work;
  CUDA_TRY(PrepareLaunch(*launch, work));
  return Append(out, graph, after, count, std::move(work));
}

CUresult cuGraphInstantiateWithFlags(CUgraphExec* out, CUgraph graph, unsigned long long) {
  CUDA_TRY(CheckContext());
  *out = new CUgraphExec_st;
  for (const CUgraphNode_st& node : graph->nodes) (*out)->nodes.push_back(node.node);
  return CUDA_SUCCESS;
}

CUresult cuGraphExecMemcpyNodeSetParams(CUgraphExec graph, CUgraphNode node,
                                        const CUDA_MEMCPY3D* copy, CUcontext) {
  if (copy->Height * copy->Depth > 1) return CUDA_ERROR_INVALID_VALUE;
  return Replace(graph, node, *copy);
}

CUresult cuGraphExecMemsetNodeSetParams(CUgraphExec graph, CUgraphNode node,
                                        const CUDA_MEMSET_NODE_PARAMS* fill, CUcontext) {
  return Replace(graph, node, *fill);
}

CUresult cuGraphExecKernelNodeSetParams(CUgraphExec graph, CUgraphNode node,
                                        const CUDA_KERNEL_NODE_PARAMS* launch) {
  Work work;
  CUDA_TRY(PrepareLaunch(*launch, work));
  return Replace(graph, node, std::move(work));
}

CUresult cuGraphLaunch(CUgraphExec graph, CUstream stream) {
  CUDA_TRY(CheckStream(stream));
  for (const Node& node : graph->nodes) {
    Work work;
    Require(Prepare(node, work) == CUDA_SUCCESS || FaultError() != CUDA_SUCCESS,
            "a graph's memory exists when it is launched");
    stream->Push(std::move(work));
  }
  return CUDA_SUCCESS;
}
// NOLINTEND(readability-identifier-naming,readability-inconsistent-declaration-parameter-name)

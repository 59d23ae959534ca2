#include "server/core/scheduling/work_key.h"

#include <bit>
#include <cstddef>
#include <cstdint>
#include <string_view>

#include "absl/hash/hash.h"
#include "acceld/v1/device.pb.h"
#include "server/core/model/buffer.h"
#include "server/core/model/device.h"
#include "server/protocol/wire.h"

namespace acceld::core {
namespace {

constexpr size_t kMaxHashedParameterBytes = 256;

WorkKey KeyOfLaunch(std::string_view body) {
  const auto launch = wire::Take<wire::Launch>(body);
  // Which buffers it is given says little about its time, unlike its scalars.
  body.remove_prefix((launch.copy_count + launch.binding_count) * sizeof(wire::Range) +
                     launch.patch_count * sizeof(wire::Patch) +
                     launch.map_count * sizeof(wire::MapPatch) +
                     launch.image_count * sizeof(wire::ImageArgument));
  const uint64_t family = std::rotl(static_cast<uint64_t>(launch.program), 20) ^ launch.kernel;
  const uint64_t groups = uint64_t{launch.grid[0]} * launch.grid[1] * launch.grid[2];
  return {family, absl::HashOf(family, groups, body.substr(0, kMaxHashedParameterBytes))};
}

template <typename... Sizes>
WorkKey KeyOfSizes(wire::OperationKind kind, Sizes... sizes) {
  const uint64_t family = absl::HashOf(kind, std::bit_width(sizes)...);
  return {family, absl::HashOf(family, sizes...)};
}

bool CrossesTheBus(const Device& device, const wire::Copy& copy) {
  const auto is_on_host = [&](BufferId id) {
    const Buffer* buffer = device.memory().Find(id);
    return buffer != nullptr && (buffer->memory_type == v1::MEMORY_TYPE_HOST_VISIBLE ||
                                 buffer->memory_type == v1::MEMORY_TYPE_HOST_CACHED);
  };
  return !device.info().unified_memory() &&
         (is_on_host(copy.source.buffer) || is_on_host(copy.target));
}

}  // namespace

std::optional<WorkKey> WorkKeyOf(const Queue& queue, const Operation& operation) {
  if (!operation.error.ok() || operation.cross_copy || queue.id == wire::kTransferQueue)
    return std::nullopt;
  std::string_view body = operation.body;
  switch (operation.kind) {
    case wire::OperationKind::kLaunch:
      return KeyOfLaunch(body);
    case wire::OperationKind::kReplay: {
      const uint64_t graph = absl::HashOf(operation.kind, wire::Take<GraphId>(body));
      return WorkKey{graph, graph};
    }
    case wire::OperationKind::kGemm: {
      const auto gemm = wire::Take<wire::Gemm>(body);
      return KeyOfSizes(operation.kind, gemm.a.size, gemm.b.size, gemm.c.size);
    }
    case wire::OperationKind::kCopy: {
      const auto copy = wire::Take<wire::Copy>(body);
      if (CrossesTheBus(*queue.device, copy)) return std::nullopt;
      return KeyOfSizes(operation.kind, copy.source.size);
    }
    case wire::OperationKind::kTorch:
      // A program's steps repeat, and each of a step's batches has a length of its own.
      return KeyOfSizes(operation.kind, body.size());
    case wire::OperationKind::kFill:
    case wire::OperationKind::kStridedCopy:
    case wire::OperationKind::kImageCopy:
    case wire::OperationKind::kClearImage:
      return KeyOfSizes(operation.kind, wire::Take<wire::Range>(body).size);
    default:
      return std::nullopt;
  }
}

}  // namespace acceld::core

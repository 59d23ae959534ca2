// What the check of one operation works with: it finds the objects that the request names, notes
// that they are used, and collects the operation. The session's lock guards it.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "acceld/v1/command.pb.h"
#include "base/api/images.h"
#include "server/core/model/buffer.h"
#include "server/core/model/device.h"
#include "server/core/model/graph.h"
#include "server/core/model/object_table.h"
#include "server/core/model/operation.h"
#include "server/core/model/program.h"
#include "server/core/model/resource.h"
#include "server/core/validation/arguments.h"
#include "server/protocol/wire.h"

namespace acceld::core {

class OperationBuilder {
 public:
  // What the checks of graphs keep count of.
  struct GraphCounts {
    // In bytes of the nodes that this batch's replays patch, and of pointers to what they use.
    uint64_t batch_work = 0;
    // The part of the body that is nodes' accesses, which does not count towards a graph's limit.
    size_t access_bytes = 0;
  };

  explicit OperationBuilder(const ObjectTable& objects) : objects_(objects) {}

  // Empties the operation, and keeps its memory. `device` is that of its queue. It is null only
  // for a refused operation that has none.
  void Begin(const Device* device);
  // From here on the graph's ids count as live.
  void BeginReplay(Graph& graph);

  const ObjectTable& objects() const { return objects_; }
  const Device& device() const { return *device_; }
  bool IsOnDevice(const Resource& resource) const { return resource.device.get() == device_; }
  Operation& operation() { return operation_; }
  // What the operation uses. The pointers last until the table next changes.
  const std::vector<Resource*>& resources() const { return resources_; }
  GraphCounts& graph_counts() { return graph_counts_; }
  // Kept for its memory.
  PackedLaunch& packed_launch() { return packed_launch_; }

  absl::StatusOr<const std::shared_ptr<Buffer>*> FindBuffer(uint64_t id) const;
  absl::StatusOr<const std::shared_ptr<Program>*> FindProgram(uint64_t id) const;

  void AddResource(Resource& resource) { resources_.push_back(&resource); }
  // Checks that it is alive, and adds it.
  absl::Status Use(const std::shared_ptr<Buffer>& buffer);
  // Also checks the buffer's device and usage, and that the range lies within it.
  absl::StatusOr<wire::Range> Use(const v1::BufferRange& range, v1::BufferUsage usage,
                                  bool any_device = false);
  // The same for an image. The pointer lasts as long as the image.
  absl::StatusOr<const ImageShape*> UseImage(uint64_t id, bool any_device = false);
  // Use, as a RangeResolver.
  auto Resolver() {
    return
        [this](const v1::BufferRange& range, v1::BufferUsage usage) { return Use(range, usage); };
  }
  // For a refused operation: it was to write as much of `range` as exists.
  void AddOutput(const v1::BufferRange& range);
  // Likewise a level of an image, or all of it if it has no such level.
  void AddOutputLevel(uint64_t image, uint32_t level);
  // Likewise all that a kernel could write through the argument.
  void AddOutputs(const v1::Argument& argument);

 private:
  const ObjectTable& objects_;
  const Device* device_ = nullptr;
  const Graph* graph_ = nullptr;
  Operation operation_;
  std::vector<Resource*> resources_;
  GraphCounts graph_counts_;
  PackedLaunch packed_launch_;
};

}  // namespace acceld::core

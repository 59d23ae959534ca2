// Graphs: operations that are recorded and checked once, and then run with one command.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "acceld/buffer.h"
#include "acceld/image.h"
#include "acceld/operations.h"
#include "acceld/program.h"
#include "acceld/sync_point.h"
#include "acceld/v1/command.pb.h"
#include "acceld/v1/device.pb.h"

namespace acceld {
namespace internal {
struct DeviceState;
struct GraphState;
}  // namespace internal

// It never changes, and keeps its buffers and kernels even after they are freed. The handle is
// cheap to copy and thread-safe.
class Graph {
 public:
  // Destroys it now, for every copy of the handle. Replays already submitted are safe.
  void Destroy() const;

 private:
  friend struct internal::Access;
  explicit Graph(std::shared_ptr<internal::GraphState> state) : state_(std::move(state)) {}

  std::shared_ptr<internal::GraphState> state_;
};

// The place of an operation in its graph.
enum class GraphNode : uint32_t {};

// Takes a Queue's operations, and runs none of them. Belongs to one thread.
class GraphRecorder {
 public:
  GraphNode Launch(const Kernel& kernel, const LaunchShape& shape,
                   absl::Span<const Argument> arguments);
  GraphNode Copy(const BufferRange& source, const BufferRange& target);
  GraphNode Copy(const StridedCopy& copy);
  GraphNode Copy(const ImageCopy& copy);
  GraphNode Clear(const ImageRegion& region, std::string_view texel = {});
  template <typename T>
    requires std::is_arithmetic_v<T>
  GraphNode Fill(const BufferRange& target, T value) {
    return FillNumber(target, {reinterpret_cast<const char*>(&value), sizeof(T)},
                      NumberFormatOf<T>());
  }
  GraphNode FillBytes(const BufferRange& target, std::string_view pattern) {
    return FillNumber(target, pattern, {});
  }
  template <PlainArray Array>
  GraphNode Update(const BufferRange& target, const Array& values) {
    const auto bytes = std::as_bytes(std::span(values));
    return UpdateNumbers(target, {reinterpret_cast<const char*>(bytes.data()), bytes.size()},
                         kElementFormat<Array>);
  }
  GraphNode UpdateBytes(const BufferRange& target, std::string_view bytes) {
    return UpdateNumbers(target, bytes, {});
  }
  GraphNode Multiply(const Gemm& gemm);

  // The graph of all that has been recorded, or the error of the first node that is wrong.
  absl::StatusOr<Graph> Finish() const;

 private:
  friend struct internal::Access;
  explicit GraphRecorder(std::shared_ptr<internal::DeviceState> device);

  GraphNode FillNumber(const BufferRange& target, std::string_view pattern,
                       v1::NumberFormat format);
  GraphNode UpdateNumbers(const BufferRange& target, std::string_view bytes,
                          v1::NumberFormat format);
  // Notes the outcome of encoding the latest node.
  GraphNode Added(const absl::Status& outcome = {});

  std::shared_ptr<internal::DeviceState> device_;
  v1::CreateGraphRequest request_;
  // What the nodes name, so that a temporary lasts until Finish.
  std::vector<std::shared_ptr<const void>> kept_;
  absl::Status error_;
};

// What differs in one replay. It does not keep its buffers. Belongs to one thread.
class GraphPatches {
 public:
  // Wherever the graph names `recorded`, the same range of `replacement` is used.
  GraphPatches& Replace(const Buffer& recorded, const Buffer& replacement) {
    buffers_.emplace_back(recorded, replacement);
    return *this;
  }
  // Gives a launch's argument, counted from 0, another value.
  GraphPatches& Set(GraphNode launch, uint32_t argument, Argument value) {
    arguments_.push_back({launch, argument, std::move(value)});
    return *this;
  }

 private:
  friend struct internal::Access;
  struct ArgumentPatch {
    GraphNode node;
    uint32_t argument;
    Argument value;
  };

  std::vector<std::pair<BufferRange, BufferRange>> buffers_;
  std::vector<ArgumentPatch> arguments_;
};

}  // namespace acceld

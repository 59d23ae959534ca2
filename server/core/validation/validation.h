// Turns a client's operation into one that a worker can trust. The session's lock guards it.
#pragma once

#include <memory>
#include <vector>

#include "server/core/model/object_table.h"
#include "server/core/validation/arguments.h"

namespace acceld::core {

// Checks that `range` lies within `total` bytes of the object that `kind` and `range.buffer()`
// name.
absl::StatusOr<wire::Range> CheckRange(std::string_view kind, const v1::BufferRange& range,
                                       uint64_t total);
// That the buffer's device is there and its allocation has not failed.
absl::Status CheckAlive(const Buffer& buffer);
absl::Status CheckUsage(const Buffer& buffer, v1::BufferUsage usage);
absl::Status CheckSameDevice(std::string_view kind, uint64_t id, const Resource& resource,
                             const Device& device);
absl::StatusOr<int> KernelAt(const Program& program, uint32_t index);
// `fallback` stands in where the limit is not `present`.
absl::StatusOr<absl::Duration> ReadTimeLimit(bool present, const google::protobuf::Duration& limit,
                                             absl::Duration fallback);

// The kind of `request`, as errors and metrics name it.
std::string_view OperationName(const v1::SubmitRequest& request);

v1::BufferRange MakeRange(uint64_t buffer, uint64_t offset, uint64_t size);

class Validator {
 public:
  // In bytes of the nodes that a batch's replays patch, and of pointers to what they use.
  static constexpr uint64_t kMaxGraphWork = uint64_t{32} << 20;

  explicit Validator(const ObjectTable& objects) : objects_(objects) {}

  // Overwrites `operation`, all but its value.
  absl::Status Validate(const v1::SubmitRequest& request, const Queue& queue, Operation& operation);
  // Fills in `graph`, whose device is set. The body of `packed` becomes its wire::Nodes.
  absl::Status ValidateGraph(const v1::CreateGraphRequest& request, Graph& graph,
                             Operation& packed);
  // A few bytes of a batch can stand for a whole graph, so each batch has a limit on that work.
  void BeginBatch() { graph_work_ = 0; }

  // Makes `operation` one that only waits and fails with `error`, and that names what `request` was
  // to write. `device` is that of its queue, or null if it has none.
  void Refuse(const v1::SubmitRequest& request, const absl::Status& error, const Device* device,
              Operation& operation);

  // What the last operation uses. The pointers last until the table next changes.
  const std::vector<Resource*>& resources() const { return resources_; }

 private:
  void Begin(const Device* device, Operation& operation);
  // These append to the operation's body.
  absl::Status ValidateLaunch(const v1::Launch& launch);
  absl::Status ValidateCopy(const v1::Copy& copy);
  absl::Status ValidateFill(const v1::Fill& fill);
  absl::Status ValidateUpdate(const v1::Update& update);
  absl::Status ValidateRead(const v1::Read& read);
  absl::Status ValidateStridedCopy(const v1::StridedCopy& copy);
  absl::Status ValidateGemm(const v1::Gemm& gemm);
  absl::Status ValidateRecover(const v1::Recover& recover);
  // These three are in graph_validation.cc.
  absl::Status ValidateReplay(const v1::Replay& replay);
  absl::Status ValidatePatches(const v1::Replay& replay);
  absl::Status ValidateNode(uint16_t index, const v1::GraphNode& node);
  // These four are in refused_operations.cc.
  void AddOutput(const v1::BufferRange& range);
  void AddOutputs(const v1::SubmitRequest& request);
  void AddOutputs(const v1::Launch& launch);
  void AddOutputs(const v1::Replay& replay);

  absl::StatusOr<const std::shared_ptr<Buffer>*> FindBuffer(uint64_t id) const;
  absl::StatusOr<const std::shared_ptr<Program>*> FindProgram(uint64_t id) const;
  absl::Status Use(const std::shared_ptr<Buffer>& buffer);
  absl::StatusOr<wire::Range> Use(const v1::BufferRange& range, v1::BufferUsage usage,
                                  bool any_device = false);
  auto Resolver() {
    return
        [this](const v1::BufferRange& range, v1::BufferUsage usage) { return Use(range, usage); };
  }

  const ObjectTable& objects_;
  uint64_t graph_work_ = 0;
  // These last for one call, and are kept for their memory.
  const Device* device_ = nullptr;
  // The graph being replayed, whose ids count as live.
  const Graph* graph_ = nullptr;
  Operation* operation_ = nullptr;
  std::vector<Resource*> resources_;
  PackedLaunch packed_;
  // The part of the body that is nodes' accesses, which does not count towards a graph's limit.
  size_t node_access_bytes_ = 0;
};

}  // namespace acceld::core

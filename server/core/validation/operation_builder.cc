#include "server/core/validation/operation_builder.h"

#include <algorithm>

#include "base/api/buffer_ids.h"
#include "base/api/errors.h"
#include "base/status_macros.h"
#include "server/core/validation/checks.h"

namespace acceld::core {
namespace {

// No operation that has more can be valid, and a worker takes only so many.
constexpr size_t kMaxOutputBytes = size_t{8} << 20;

}  // namespace

void OperationBuilder::Begin(const Device* device) {
  device_ = device;
  graph_ = nullptr;
  resources_.clear();
  graph_counts_.access_bytes = 0;
  operation_.waits.clear();
  operation_.unallocated.clear();
  operation_.body.clear();
  operation_.inline_bytes = 0;
  operation_.accesses.clear();
  operation_.foreign_outputs.clear();
  operation_.error = absl::OkStatus();
  operation_.refusal = wire::Refusal::kNone;
  operation_.implied_bytes = 0;
  operation_.cross_copy.reset();
  operation_.kernel = {};
}

void OperationBuilder::BeginReplay(Graph& graph) {
  graph_ = &graph;
  AddResource(graph);
}

absl::StatusOr<const std::shared_ptr<Buffer>*> OperationBuilder::FindBuffer(uint64_t id) const {
  if (graph_ != nullptr && graph_->buffers.contains(id)) return &graph_->buffers.at(id).buffer;
  return objects_.Find<Buffer>(id);
}

absl::StatusOr<const std::shared_ptr<Program>*> OperationBuilder::FindProgram(uint64_t id) const {
  return graph_ != nullptr ? &graph_->programs.at(id) : objects_.Find<Program>(id);
}

absl::Status OperationBuilder::Use(const std::shared_ptr<Buffer>& buffer) {
  RETURN_IF_ERROR(CheckAlive(*buffer));
  AddResource(*buffer);
  if (buffer->state == Buffer::State::kDeferred) operation_.unallocated.push_back(buffer);
  return absl::OkStatus();
}

absl::StatusOr<wire::Range> OperationBuilder::Use(const v1::BufferRange& range,
                                                  v1::BufferUsage usage, bool any_device) {
  ASSIGN_OR_RETURN(const auto* found, FindBuffer(range.buffer()));
  const Buffer& buffer = **found;
  RETURN_IF_ERROR(Use(*found));
  if (!any_device)
    RETURN_IF_ERROR(CheckSameDevice(Buffer::kKind, range.buffer(), buffer, *device_));
  RETURN_IF_ERROR(CheckUsage(buffer, usage));
  return CheckRange(Buffer::kKind, range, buffer.size);
}

absl::StatusOr<const ImageShape*> OperationBuilder::UseImage(uint64_t id, bool any_device) {
  ASSIGN_OR_RETURN(const auto* found, FindBuffer(id));
  const Buffer& image = **found;
  RETURN_IF_ERROR(Use(*found));
  if (image.image == nullptr) return InvalidArgument("buffer ", id, " is not an image");
  if (!any_device) RETURN_IF_ERROR(CheckSameDevice("image", id, image, *device_));
  return image.image.get();
}

void OperationBuilder::AddOutputLevel(uint64_t image, uint32_t level) {
  const Buffer* known = objects_.Peek<Buffer>(image);
  const ImageShape* shape = known != nullptr ? known->image.get() : nullptr;
  if (shape == nullptr || level >= shape->levels) return AddOutput(MakeRange(image, 0, UINT64_MAX));
  const uint64_t start = shape->LevelOffset(level);
  AddOutput(MakeRange(image, start, shape->LevelOffset(level + 1) - start));
}

void OperationBuilder::AddOutputs(const v1::Argument& argument) {
  ForEachRange(argument, [this](const v1::BufferRange& range) { AddOutput(range); });
  if (argument.has_image() && !argument.image().has_sampler())
    AddOutputLevel(argument.image().image(), argument.image().level());
}

void OperationBuilder::AddOutput(const v1::BufferRange& range) {
  Buffer* known = objects_.Peek<Buffer>(range.buffer());
  if (known == nullptr || known->shared != nullptr) return;
  const std::shared_ptr<Buffer>& buffer = **objects_.Find<Buffer>(range.buffer());
  if (operation_.accesses.size() > kMaxOutputBytes || !Use(buffer).ok()) return;
  const uint64_t offset = std::min(range.offset(), buffer->size);
  const wire::Range clipped{
      buffer->id, offset,
      std::min(range.has_size() ? range.size() : UINT64_MAX, buffer->size - offset)};
  if (IsOnDevice(*buffer)) {
    operation_.AddAccess(clipped, wire::Access::Mode::kModify);
  } else {
    operation_.foreign_outputs.push_back({buffer, clipped});
  }
}

}  // namespace acceld::core

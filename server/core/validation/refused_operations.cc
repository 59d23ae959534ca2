// The Validator's part for operations that it has refused: what each was to write, as far as that
// can be told. Where it cannot, every buffer that the operation names counts.
#include "base/api/buffer_ids.h"
#include "base/api/kernel_names.h"
#include "server/core/validation/validation.h"

namespace acceld::core {
namespace {

// No operation that has more can be valid, and a worker takes only so many.
constexpr size_t kMaxOutputBytes = size_t{8} << 20;
constexpr size_t kMaxRefusedWaits = 4096;

v1::BufferRange WholeBuffer(uint64_t id) {
  v1::BufferRange range;
  range.set_buffer(id);
  return range;
}

// Null unless the launch's buffers line up with the kernel's bindings and parameters.
const v1::Kernel* MatchingLayout(const v1::Launch& launch, const Program* program) {
  if (program == nullptr) return nullptr;
  const auto index = launch.has_kernel_index()
                         ? KernelAt(*program, launch.kernel_index())
                         : FindKernel(program->description, launch.kernel_name());
  if (!index.ok()) return nullptr;
  const v1::Kernel& kernel = program->description.kernels(*index);
  const auto buffers = std::ranges::count_if(launch.arguments(), &v1::Argument::has_buffer);
  const bool all_bound = buffers == kernel.bindings_size() && buffers > 0;
  const bool one_each =
      buffers >= kernel.bindings_size() &&
      launch.arguments_size() == kernel.bindings_size() + kernel.parameters_size();
  return all_bound || one_each ? &kernel : nullptr;
}

}  // namespace

void Validator::Refuse(const v1::SubmitRequest& request, const absl::Status& error,
                       const Device* device, Operation& operation) {
  Begin(device, operation);
  operation.submitter.caller = request.caller();
  operation.kind = wire::OperationKind::kBarrier;
  operation.error = error;
  operation.refusal = wire::Refusal::kInvalid;
  for (const v1::SyncPoint& wait : request.waits()) {
    if (operation.waits.size() == kMaxRefusedWaits) break;
    if (auto point = objects_.FindPoint(wait); point.ok())
      operation.waits.push_back(*std::move(point));
  }
  AddOutputs(request);
  // Then the operation itself may well be right.
  const v1::ErrorDetail detail = DetailOf(error);
  if (detail.inherited() || detail.reason() == v1::ERROR_REASON_DEVICE_LOST ||
      detail.reason() == v1::ERROR_REASON_TIME_LIMIT) {
    operation.refusal = wire::Refusal::kNone;
  }
}

void Validator::AddOutput(const v1::BufferRange& range) {
  Buffer* known = objects_.Peek<Buffer>(range.buffer());
  if (known == nullptr || known->shared != nullptr) return;
  const std::shared_ptr<Buffer>& buffer = **objects_.Find<Buffer>(range.buffer());
  if (operation_->accesses.size() > kMaxOutputBytes || !Use(buffer).ok()) return;
  const uint64_t offset = std::min(range.offset(), buffer->size);
  const wire::Range clipped{
      buffer->id, offset,
      std::min(range.has_size() ? range.size() : UINT64_MAX, buffer->size - offset)};
  if (buffer->device.get() == device_) {
    operation_->AddAccess(clipped, wire::Access::Mode::kModify);
  } else {
    operation_->foreign_outputs.push_back({buffer, clipped});
  }
}

void Validator::AddOutputs(const v1::SubmitRequest& request) {
  if (request.has_launch()) AddOutputs(request.launch());
  if (request.has_replay()) AddOutputs(request.replay());
  if (const v1::Copy& copy = request.copy(); request.has_copy()) {
    const Buffer* source = objects_.Peek<Buffer>(copy.source().buffer());
    const uint64_t rest = source == nullptr
                              ? UINT64_MAX
                              : source->size - std::min(source->size, copy.source().offset());
    AddOutput(MakeRange(copy.target(), copy.target_offset(),
                        copy.source().has_size() ? copy.source().size() : rest));
  }
  const v1::Update& update = request.update();
  AddOutput(MakeRange(update.buffer(), update.offset(), update.data().size()));
  AddOutput(request.fill().range());
  AddOutput(request.strided_copy().target().range());
  AddOutput(request.gemm().c().range());
  for (const v1::BufferRange& range : request.invalid_outputs()) AddOutput(range);
}

void Validator::AddOutputs(const v1::Launch& launch) {
  Program* program = objects_.Peek<Program>(launch.program());
  const v1::Kernel* kernel = MatchingLayout(launch, program);
  if (kernel == nullptr) operation_->refusal = wire::Refusal::kUnclear;
  // A tensor program's outputs are usually new buffers, whose old bytes mean nothing.
  if (kernel != nullptr && kernel->whole_device()) operation_->refusal = wire::Refusal::kNone;
  int binding = 0;
  int parameter = 0;
  for (const v1::Argument& argument : launch.arguments()) {
    bool read_only = false;
    if (kernel != nullptr && argument.has_buffer() && binding < kernel->bindings_size()) {
      const v1::Binding& slot = kernel->bindings(binding++);
      read_only = slot.read_only() || slot.type() != v1::Binding::TYPE_STORAGE;
    } else if (kernel != nullptr && parameter < kernel->parameters_size()) {
      read_only = kernel->parameters(parameter++).read_only();
    }
    if (!read_only) ForEachRange(argument, [&](const v1::BufferRange& range) { AddOutput(range); });
  }
  if (program == nullptr || program->device.get() != device_) return;
  resources_.push_back(program);
  operation_->AddAccess({BufferId{launch.program()}}, wire::Access::Mode::kVariablesAndExposed);
}

void Validator::AddOutputs(const v1::Replay& replay) {
  Graph* graph = objects_.Peek<Graph>(replay.graph());
  for (const auto& patch : replay.arguments())
    ForEachRange(patch.value(), [&](const v1::BufferRange& range) { AddOutput(range); });
  for (const auto& patch : replay.buffers()) {
    const bool known = graph != nullptr && graph->buffers.contains(patch.recorded());
    if (!known || graph->buffers.at(patch.recorded()).written)
      AddOutput(WholeBuffer(patch.replacement()));
  }
  if (graph == nullptr) return;
  // Twice the limit, so that this also covers a replay which the limit has refused.
  const bool affordable = graph_work_ <= 2 * kMaxGraphWork;
  if (affordable) graph_work_ += graph->buffers.size() * sizeof(void*);
  if (graph->device.get() == device_) {
    // The worker finds the outputs in its own copy of the graph.
    resources_.push_back(graph);
    operation_->kind = wire::OperationKind::kReplay;
    operation_->body = BytesOf(graph->id);
  }
  if (!affordable) return;
  for (const auto& [id, member] : graph->buffers) {
    if (!member.written) continue;
    if (graph->device.get() == device_) {
      Use(member.buffer).IgnoreError();
    } else {
      AddOutput(WholeBuffer(id));
    }
  }
}

}  // namespace acceld::core

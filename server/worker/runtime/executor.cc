#include "server/worker/runtime/executor.h"

#include <cstring>

#include "absl/log/check.h"
#include "base/errors.h"
#include "base/status_macros.h"

namespace acceld::worker {
namespace {

// Removes a T from the front of a request.
template <typename T>
T Take(std::string_view& bytes) {
  CHECK_GE(bytes.size(), sizeof(T));
  T value;
  bytes.copy(reinterpret_cast<char*>(&value), sizeof(T));
  bytes.remove_prefix(sizeof(T));
  return value;
}

}  // namespace

Executor::Executor(backend::Device& device, Programs& programs, std::span<char> staging,
                   std::unique_ptr<backend::Queue> zeroing_queue)
    : device_(device),
      programs_(programs),
      staging_(staging),
      pool_(device, std::move(zeroing_queue)) {}

absl::StatusOr<std::unique_ptr<Executor>> Executor::Create(backend::Device& device,
                                                           Programs& programs,
                                                           std::span<char> staging) {
  ASSIGN_OR_RETURN(auto zeroing_queue, device.CreateQueue());
  std::unique_ptr<Executor> executor(
      new Executor(device, programs, staging, std::move(zeroing_queue)));
  executor->device_staging_ = device.ImportHostMemory(staging);
  if (executor->device_staging_ == nullptr) {
    ASSIGN_OR_RETURN(executor->device_staging_,
                     device.Allocate(staging.size(), v1::MEMORY_TYPE_HOST_CACHED));
  }
  return executor;
}

absl::Status Executor::Handle(wire::Type type, std::string_view body) {
  switch (type) {
    case wire::Type::kOperation:
      return Operate(body);
    case wire::Type::kAllocate:
      return Allocate(Take<wire::Allocate>(body));
    case wire::Type::kFree:
      return Free(Take<wire::Free>(body).buffer);
    case wire::Type::kTrim:
      memory_changed_ = true;
      return pool_.Trim();
    case wire::Type::kDescribe:
      Describe(Take<wire::Describe>(body).buffer);
      break;
    case wire::Type::kUnload:
      programs_.Unload(Take<wire::Unload>(body).program);
      break;
    case wire::Type::kCreateQueue:
      CreateQueue(Take<wire::CreateQueue>(body).queue);
      break;
    case wire::Type::kDestroyQueue:
      lanes_.erase(Take<wire::DestroyQueue>(body).queue);
      break;
    case wire::Type::kResumeQueue:
      lanes_.at(Take<wire::ResumeQueue>(body).queue)->Resume();
      break;
    default:
      return Internal("unknown request ", type);
  }
  return absl::OkStatus();
}

absl::Status Executor::Poll() {
  RETURN_IF_ERROR(pool_.Flush());
  for (const auto& [id, lane] : lanes_) RETURN_IF_ERROR(lane->Flush());
  if (std::exchange(memory_changed_, false)) {
    wire::Append(replies_, wire::Memory{std::exchange(frees_, 0),
                                        pool_.kept_bytes() + device_.UnusedBytes()});
  }
  for (const auto& [id, lane] : lanes_) RETURN_IF_ERROR(lane->Report(replies_));
  return absl::OkStatus();
}

void Executor::Watch(const Waker& waker) {
  for (const auto& [id, lane] : lanes_) lane->Watch(waker);
}

void Executor::CreateQueue(TimelineId id) {
  lanes_[id] = std::make_unique<Lane>(id, device_, device_.CreateQueue());
}

absl::Status Executor::Allocate(const wire::Allocate& request) {
  memory_changed_ = true;
  auto block =
      pool_.Take(request.size, static_cast<v1::MemoryType>(request.memory_type), request.zero != 0);
  if (!block.ok()) {
    if (ReasonOf(block.status()) == v1::ERROR_REASON_DEVICE_LOST) return block.status();
    block = BlameCommand(
        WithContext(block.status(), absl::StrCat("cannot allocate buffer ", request.buffer)),
        "allocate", static_cast<uint64_t>(request.buffer));
    wire::Append(replies_, wire::AllocationFailed{request.buffer},
                 ToProto(block.status()).SerializeAsString());
  }
  const bool larger = block.ok() && block->buffer->properties().size > block->size;
  buffers_.emplace(request.buffer, std::move(block));
  if (larger) Describe(request.buffer);
  return absl::OkStatus();
}

void Executor::Describe(BufferId id) {
  const auto& block = buffers_.at(id);
  if (!block.ok()) return;
  const backend::Buffer::Properties& properties = block->buffer->properties();
  wire::Append(replies_, wire::Allocated{id, properties.size, properties.address});
}

absl::Status Executor::Free(BufferId id) {
  auto block = std::move(buffers_.extract(id).mapped());
  ++frees_;
  memory_changed_ = true;
  return block.ok() ? pool_.Give(*std::move(block)) : absl::OkStatus();
}

absl::StatusOr<backend::Range> Executor::Resolve(const wire::Range& range) const {
  const auto& block = buffers_.at(range.buffer);
  if (!block.ok()) return Inherit(block.status());
  return backend::Range{block->buffer.get(), range.offset, range.size};
}

absl::Status Executor::Operate(std::string_view message) {
  const auto operation = Take<wire::Operation>(message);
  const auto [queue, value] = operation.point;
  Lane& lane = *lanes_.at(queue);
  if (lane.halted()) return absl::OkStatus();
  absl::Status outcome = lane.Begin(value, pool_);
  for (uint32_t i = 0; i < operation.wait_count && outcome.ok(); ++i) {
    const auto wait = Take<wire::Point>(message);
    outcome = lane.WaitFor(*lanes_.at(wait.queue), wait.value);
  }
  if (outcome.ok()) outcome = Enqueue(lane, operation.kind, message);
  // A fault that surfaces here may well be an earlier kernel's.
  if (!outcome.ok() && ReasonOf(outcome) != v1::ERROR_REASON_DEVICE_LOST) {
    outcome = BlameOperation(outcome, wire::OperationName(operation.kind),
                             static_cast<uint64_t>(queue), value);
  }
  return lane.End(std::move(outcome), operation.coalesce != 0);
}

absl::Status Executor::Enqueue(Lane& lane, wire::OperationKind kind, std::string_view body) {
  switch (kind) {
    case wire::OperationKind::kLaunch:
      return EnqueueLaunch(lane, body);
    case wire::OperationKind::kCopy: {
      const auto copy = Take<wire::Copy>(body);
      ASSIGN_OR_RETURN(const backend::Range source, Resolve(copy.source));
      ASSIGN_OR_RETURN(const backend::Range target, Resolve({copy.target}));
      if (source.size == 0) return absl::OkStatus();
      return lane.Enqueue(backend::Copy{source, target.buffer, copy.target_offset});
    }
    case wire::OperationKind::kFill:
    case wire::OperationKind::kUpdate: {
      ASSIGN_OR_RETURN(const backend::Range target, Resolve(Take<wire::Range>(body)));
      return kind == wire::OperationKind::kFill ? lane.Fill(target, body)
                                                : lane.Write(target, body);
    }
    case wire::OperationKind::kUpload:
    case wire::OperationKind::kDownload:
      return EnqueueTransfer(lane, Take<wire::Transfer>(body),
                             kind == wire::OperationKind::kUpload);
    case wire::OperationKind::kBarrier:
      break;
  }
  return absl::OkStatus();
}

absl::Status Executor::EnqueueLaunch(Lane& lane, std::string_view body) {
  const auto launch = Take<wire::Launch>(body);
  bindings_.resize(launch.binding_count);
  for (backend::Range& binding : bindings_) {
    ASSIGN_OR_RETURN(binding, Resolve(Take<wire::Range>(body)));
  }
  parameters_ = body.substr(launch.patch_count * sizeof(wire::Patch));
  for (uint32_t i = 0; i < launch.patch_count; ++i) {
    const auto patch = Take<wire::Patch>(body);
    ASSIGN_OR_RETURN(const backend::Range range, Resolve({patch.buffer}));
    const uint64_t address = range.buffer->properties().address + patch.buffer_offset;
    std::memcpy(&parameters_[patch.parameter_offset], &address, sizeof(address));
  }
  return lane.Enqueue(backend::Dispatch{&programs_.Get(launch.program), launch.kernel, launch.grid,
                                        launch.block, launch.shared_bytes, parameters_, bindings_});
}

absl::Status Executor::EnqueueTransfer(Lane& lane, const wire::Transfer& transfer, bool upload) {
  ASSIGN_OR_RETURN(const backend::Range range, Resolve(transfer.range));
  const backend::Range staged{device_staging_.get(), transfer.staging_offset, range.size};
  const std::span<char> shared = staging_.subspan(staged.offset, staged.size);
  char* reachable = device_staging_->properties().host + staged.offset;
  const bool imported = reachable == shared.data();
  if (upload) {
    if (!imported) std::memcpy(reachable, shared.data(), shared.size());
    return lane.Enqueue(backend::Copy{staged, range.buffer, range.offset});
  }
  if (!imported) lane.CopyAfterwards(shared, reachable);
  return lane.Enqueue(backend::Copy{range, staged.buffer, staged.offset});
}

}  // namespace acceld::worker

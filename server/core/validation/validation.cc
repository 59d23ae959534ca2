#include "server/core/validation/validation.h"

#include <bit>

#include "base/api/kernel_names.h"
#include "base/api/names.h"
#include "base/bytes.h"
#include "base/status_macros.h"
#include "base/text.h"
#include "server/core/util/call.h"
#include "server/core/validation/shared_arguments.h"

namespace acceld::core {
namespace {

using Mode = wire::Access::Mode;

constexpr int kMaxWaits = 256;

template <typename T>
std::string_view ArrayBytes(const std::vector<T>& values) {
  return {reinterpret_cast<const char*>(values.data()), values.size() * sizeof(T)};
}

bool IsShared(const Resource* buffer) {
  return static_cast<const Buffer*>(buffer)->shared != nullptr;
}

}  // namespace

v1::BufferRange MakeRange(uint64_t buffer, uint64_t offset, uint64_t size) {
  v1::BufferRange range;
  range.set_buffer(buffer);
  range.set_offset(offset);
  range.set_size(size);
  return range;
}

absl::StatusOr<int> KernelAt(const Program& program, uint32_t index) {
  const int count = program.description.kernels_size();
  if (index < static_cast<uint32_t>(count)) return index;
  return UnknownObject("program ", program.id, " has no kernel number ", index, "; it has ", count);
}

absl::StatusOr<absl::Duration> ReadTimeLimit(bool present, const google::protobuf::Duration& limit,
                                             absl::Duration fallback) {
  auto duration = ReadDuration("time limit", present, limit, fallback);
  if (duration.ok() && *duration == absl::ZeroDuration()) {
    return InvalidArgument("the time limit is 0, which nothing can meet");
  }
  return duration;
}

absl::Status CheckSameDevice(std::string_view kind, uint64_t id, const Resource& resource,
                             const Device& device) {
  if (resource.device.get() == &device) return absl::OkStatus();
  return InvalidArgument(kind, " ", id, " is on ", resource.device->info().name(), ", not on ",
                         device.info().name());
}

absl::StatusOr<wire::Range> CheckRange(std::string_view kind, const v1::BufferRange& range,
                                       uint64_t total) {
  const uint64_t size = range.has_size() ? range.size() : total - std::min(total, range.offset());
  if (RangeFits(range.offset(), size, total)) {
    return wire::Range{BufferId{range.buffer()}, range.offset(), size};
  }
  return InvalidArgument("range [", range.offset(), ", ", absl::uint128(range.offset()) + size,
                         ") is outside ", kind, " ", range.buffer(), " (", total, " bytes)");
}

absl::Status CheckAlive(const Buffer& buffer) {
  RETURN_IF_ERROR(buffer.device->lost);
  return buffer.error.ok() ? absl::OkStatus() : Inherit(buffer.error);
}

absl::Status CheckUsage(const Buffer& buffer, v1::BufferUsage usage) {
  if (buffer.HasUsage(usage)) return absl::OkStatus();
  if (buffer.shared != nullptr)
    return InvalidArgument("buffer ", buffer.id, " is shared, and so read-only");
  return InvalidArgument("buffer ", buffer.id, " was not allocated with the usage ", NameOf(usage));
}

std::string_view OperationName(const v1::SubmitRequest& request) {
  switch (request.operation_case()) {
    case v1::SubmitRequest::kLaunch:
      return wire::OperationName(wire::OperationKind::kLaunch);
    case v1::SubmitRequest::kCopy:
      return wire::OperationName(wire::OperationKind::kCopy);
    case v1::SubmitRequest::kFill:
      return wire::OperationName(wire::OperationKind::kFill);
    case v1::SubmitRequest::kUpdate:
      return wire::OperationName(wire::OperationKind::kUpdate);
    case v1::SubmitRequest::kReplay:
      return wire::OperationName(wire::OperationKind::kReplay);
    case v1::SubmitRequest::kStridedCopy:
      return wire::OperationName(wire::OperationKind::kStridedCopy);
    case v1::SubmitRequest::kGemm:
      return wire::OperationName(wire::OperationKind::kGemm);
    case v1::SubmitRequest::kBarrier:
      return wire::OperationName(wire::OperationKind::kBarrier);
    case v1::SubmitRequest::kRecover:
      return wire::OperationName(wire::OperationKind::kRecover);
    case v1::SubmitRequest::kRead:
      return wire::OperationName(wire::OperationKind::kRead);
    case v1::SubmitRequest::kInvalid:
    case v1::SubmitRequest::OPERATION_NOT_SET:
      break;
  }
  return "operation";
}

void Validator::Begin(const Device* device, Operation& operation) {
  device_ = device;
  graph_ = nullptr;
  operation_ = &operation;
  resources_.clear();
  operation.waits.clear();
  operation.unallocated.clear();
  operation.body.clear();
  operation.inline_bytes = 0;
  operation.accesses.clear();
  operation.foreign_outputs.clear();
  operation.error = absl::OkStatus();
  operation.refusal = wire::Refusal::kNone;
  node_access_bytes_ = 0;
  operation.implied_bytes = 0;
  operation.cross_copy.reset();
  operation.kernel = {};
}

absl::Status Validator::Validate(const v1::SubmitRequest& request, const Queue& queue,
                                 Operation& operation) {
  Begin(queue.device.get(), operation);
  operation.coalesce = request.coalesce() && !request.has_time_limit() && !request.has_read();
  operation.submitter.caller = request.caller();
  operation.timed = request.timed();
  operation.alone = request.has_time_limit();
  if (request.timed()) RETURN_IF_ERROR(CheckFeature(device_->info(), v1::FEATURE_TIMESTAMPS));
  operation.time_limit = absl::InfiniteDuration();
  if (request.has_time_limit()) {
    ASSIGN_OR_RETURN(operation.time_limit,
                     ReadTimeLimit(/*present=*/true, request.time_limit(), operation.time_limit));
  }

  if (request.waits_size() > kMaxWaits) {
    return InvalidArgument("it has ", request.waits_size(), " waits; the limit is ", kMaxWaits);
  }
  for (const v1::SyncPoint& wait : request.waits()) {
    ASSIGN_OR_RETURN(Point point, objects_.FindPoint(wait));
    operation.waits.push_back(std::move(point));
  }
  switch (request.operation_case()) {
    case v1::SubmitRequest::kLaunch:
      return ValidateLaunch(request.launch());
    case v1::SubmitRequest::kCopy:
      return ValidateCopy(request.copy());
    case v1::SubmitRequest::kFill:
      return ValidateFill(request.fill());
    case v1::SubmitRequest::kUpdate:
      return ValidateUpdate(request.update());
    case v1::SubmitRequest::kRead:
      return ValidateRead(request.read());
    case v1::SubmitRequest::kStridedCopy:
      return ValidateStridedCopy(request.strided_copy());
    case v1::SubmitRequest::kGemm:
      return ValidateGemm(request.gemm());
    case v1::SubmitRequest::kReplay:
      return ValidateReplay(request.replay());
    case v1::SubmitRequest::kRecover:
      return ValidateRecover(request.recover());
    case v1::SubmitRequest::kBarrier:
      operation.kind = wire::OperationKind::kBarrier;
      return absl::OkStatus();
    case v1::SubmitRequest::kInvalid:
      return InvalidArgument(request.invalid());
    case v1::SubmitRequest::OPERATION_NOT_SET:
      break;
  }
  return InvalidArgument("it is empty, or of a kind that this daemon does not know");
}

absl::StatusOr<const std::shared_ptr<Buffer>*> Validator::FindBuffer(uint64_t id) const {
  if (graph_ != nullptr && graph_->buffers.contains(id)) return &graph_->buffers.at(id).buffer;
  return objects_.Find<Buffer>(id);
}

absl::StatusOr<const std::shared_ptr<Program>*> Validator::FindProgram(uint64_t id) const {
  return graph_ != nullptr ? &graph_->programs.at(id) : objects_.Find<Program>(id);
}

absl::Status Validator::Use(const std::shared_ptr<Buffer>& buffer) {
  RETURN_IF_ERROR(CheckAlive(*buffer));
  resources_.push_back(buffer.get());
  if (buffer->state == Buffer::State::kDeferred) operation_->unallocated.push_back(buffer);
  return absl::OkStatus();
}

absl::StatusOr<wire::Range> Validator::Use(const v1::BufferRange& range, v1::BufferUsage usage,
                                           bool any_device) {
  ASSIGN_OR_RETURN(const auto* found, FindBuffer(range.buffer()));
  const Buffer& buffer = **found;
  RETURN_IF_ERROR(Use(*found));
  if (!any_device)
    RETURN_IF_ERROR(CheckSameDevice(Buffer::kKind, range.buffer(), buffer, *device_));
  RETURN_IF_ERROR(CheckUsage(buffer, usage));
  return CheckRange(Buffer::kKind, range, buffer.size);
}

absl::Status Validator::ValidateLaunch(const v1::Launch& launch) {
  ASSIGN_OR_RETURN(const auto* found, FindProgram(launch.program()));
  Program& program = **found;
  RETURN_IF_ERROR(program.device->lost);
  RETURN_IF_ERROR(CheckSameDevice(Program::kKind, launch.program(), program, *device_));
  ASSIGN_OR_RETURN(const int kernel, launch.has_kernel_index()
                                         ? KernelAt(program, launch.kernel_index())
                                         : FindKernel(program.description, launch.kernel_name()));
  const v1::Kernel& layout = program.description.kernels(kernel);
  const size_t first_buffer = resources_.size();
  RETURN_IF_ERROR(PackLaunch(launch, layout, device_->info(), Resolver(), packed_));
  std::vector<wire::Range> copies;
  const auto buffers = std::span(resources_).subspan(first_buffer);
  if (std::ranges::any_of(buffers, IsShared)) {
    SharedArguments shared;
    for (const Resource* resource : buffers) {
      const auto& buffer = static_cast<const Buffer&>(*resource);
      if (IsShared(resource)) shared[buffer.id] = buffer.borrowed;
    }
    ASSIGN_OR_RETURN(copies,
                     ProtectShared(shared, device_->info(), program.description, layout, packed_));
  }
  resources_.push_back(&program);
  const wire::Launch header{program.id,
                            static_cast<uint32_t>(kernel),
                            packed_.grid,
                            packed_.block,
                            launch.shared_bytes(),
                            static_cast<uint32_t>(packed_.bindings.size()),
                            static_cast<uint32_t>(packed_.patches.size()),
                            static_cast<uint32_t>(packed_.maps.size()),
                            packed_.cluster,
                            launch.cooperative(),
                            packed_.global_offset,
                            packed_.indirect_grid,
                            copies.size()};
  operation_->kernel = layout.name();
  operation_->kind = wire::OperationKind::kLaunch;
  for (const std::string_view part :
       {BytesOf(header), ArrayBytes(copies), ArrayBytes(packed_.bindings),
        ArrayBytes(packed_.patches), ArrayBytes(packed_.maps),
        std::string_view(packed_.parameters)}) {
    if (!part.empty()) operation_->body += part;
  }
  packed_.accesses.push_back(
      {{BufferId{launch.program()}},
       packed_.may_hold_addresses ? Mode::kVariablesAndExposed : Mode::kVariables});
  operation_->accesses += ArrayBytes(packed_.accesses);
  return absl::OkStatus();
}

absl::Status Validator::ValidateCopy(const v1::Copy& copy) {
  ASSIGN_OR_RETURN(const wire::Range source,
                   Use(copy.source(), v1::BUFFER_USAGE_TRANSFER_SOURCE, /*any_device=*/true));
  ASSIGN_OR_RETURN(const wire::Range target,
                   Use(MakeRange(copy.target(), copy.target_offset(), source.size),
                       v1::BUFFER_USAGE_TRANSFER_DESTINATION, /*any_device=*/true));
  RETURN_IF_ERROR(CheckDisjoint(source, target));
  const wire::Copy ranges{source, target.buffer, target.offset};
  operation_->kind = wire::OperationKind::kCopy;
  operation_->body += BytesOf(ranges);
  const auto& from = **FindBuffer(copy.source().buffer());
  const auto& to = **FindBuffer(copy.target());
  if (from->device.get() != device_) {
    RETURN_IF_ERROR(CheckSameDevice(Buffer::kKind, copy.target(), *to, *device_));
  }
  if (from->device != to->device) {
    operation_->cross_copy = CrossCopy{from, to, ranges};
  } else {
    operation_->AddAccess(source, Mode::kRead);
  }
  if (to->device.get() == device_) {
    operation_->AddAccess(target, Mode::kOverwrite);
  } else {
    operation_->foreign_outputs.push_back({to, target});
  }
  return absl::OkStatus();
}

absl::Status Validator::ValidateFill(const v1::Fill& fill) {
  ASSIGN_OR_RETURN(const wire::Range range,
                   Use(fill.range(), v1::BUFFER_USAGE_TRANSFER_DESTINATION));
  const std::string_view pattern =
      fill.pattern().empty() ? std::string_view("\0", 1) : fill.pattern();
  if (!std::has_single_bit(pattern.size()) || pattern.size() > sizeof(uint64_t)) {
    return InvalidArgument("the pattern has ", pattern.size(), " bytes; it must have 1, 2, 4 or 8");
  }
  if (range.size % pattern.size() != 0) {
    return InvalidArgument("the range of buffer ", range.buffer, " has ", range.size,
                           " bytes, which is not a multiple of the pattern's ", pattern.size());
  }
  operation_->kind = wire::OperationKind::kFill;
  absl::StrAppend(&operation_->body, BytesOf(range), pattern);
  operation_->AddAccess(range, Mode::kOverwrite);
  return absl::OkStatus();
}

absl::Status Validator::ValidateUpdate(const v1::Update& update) {
  if (update.data().size() > wire::kMaxInlineBytes) {
    return InvalidArgument("it has ", update.data().size(), " bytes; the limit is ",
                           wire::kMaxInlineBytes, ", so use WriteBuffer");
  }
  ASSIGN_OR_RETURN(const wire::Range range,
                   Use(MakeRange(update.buffer(), update.offset(), update.data().size()),
                       v1::BUFFER_USAGE_TRANSFER_DESTINATION));
  operation_->kind = wire::OperationKind::kUpdate;
  absl::StrAppend(&operation_->body, BytesOf(range), update.data());
  operation_->inline_bytes = range.size;
  operation_->AddAccess(range, Mode::kOverwrite);
  return absl::OkStatus();
}

absl::Status Validator::ValidateRead(const v1::Read& read) {
  ASSIGN_OR_RETURN(const wire::Range range, Use(read.range(), v1::BUFFER_USAGE_TRANSFER_SOURCE));
  if (range.size > wire::kMaxInlineBytes) {
    return InvalidArgument("it has ", range.size, " bytes; the limit is ", wire::kMaxInlineBytes,
                           ", so use ReadBuffer");
  }
  operation_->kind = wire::OperationKind::kRead;
  operation_->body += BytesOf(range);
  operation_->inline_bytes = range.size;
  operation_->AddAccess(range, Mode::kRead);
  return absl::OkStatus();
}

absl::Status Validator::ValidateStridedCopy(const v1::StridedCopy& copy) {
  ASSIGN_OR_RETURN(const wire::StridedCopy checked, CheckStridedCopy(copy, Resolver()));
  operation_->kind = wire::OperationKind::kStridedCopy;
  operation_->body += BytesOf(checked);
  const BoxShape& box = checked.shape;
  const bool dense = checked.target.size == box.row_bytes * box.rows * box.slices;
  operation_->AddAccess(checked.source, Mode::kRead);
  // The bytes in the gaps stay, so they must not become good for a caller who has not been told.
  operation_->AddAccess(checked.target, dense ? Mode::kOverwrite : Mode::kModify);
  return absl::OkStatus();
}

absl::Status Validator::ValidateGemm(const v1::Gemm& gemm) {
  RETURN_IF_ERROR(CheckFeature(device_->info(), v1::FEATURE_GEMM));
  ASSIGN_OR_RETURN(const wire::Gemm checked, CheckGemm(gemm, Resolver()));
  if (const Buffer& c = ***FindBuffer(gemm.c().range().buffer()); c.shared != nullptr)
    return CheckUsage(c, v1::BUFFER_USAGE_TRANSFER_DESTINATION);
  operation_->kind = wire::OperationKind::kGemm;
  operation_->body += BytesOf(checked);
  const GemmShape& shape = checked.shape;
  const bool dense =
      checked.c.size == uint64_t{shape.m} * shape.n * shape.batch * SizeOf(shape.output);
  operation_->AddAccess(checked.a, Mode::kRead);
  operation_->AddAccess(checked.b, Mode::kRead);
  if (shape.beta != 0) operation_->AddAccess(checked.c, Mode::kRead);
  operation_->AddAccess(checked.c, dense ? Mode::kOverwrite : Mode::kModify);
  return absl::OkStatus();
}

absl::Status Validator::ValidateRecover(const v1::Recover& recover) {
  ASSIGN_OR_RETURN(const auto* found, FindBuffer(recover.range().buffer()));
  RETURN_IF_ERROR(Use(*found));
  RETURN_IF_ERROR(CheckSameDevice(Buffer::kKind, recover.range().buffer(), **found, *device_));
  ASSIGN_OR_RETURN(const wire::Range range,
                   CheckRange(Buffer::kKind, recover.range(), (*found)->size));
  operation_->kind = wire::OperationKind::kRecover;
  operation_->AddAccess(range, Mode::kOverwrite);
  return absl::OkStatus();
}

}  // namespace acceld::core

#include "acceld/device.h"

#include "acceld/internal/state.h"
#include "base/status_macros.h"
#include "base/text.h"

namespace acceld {
namespace {

using internal::Access;

// A larger command would break the stream's message limit, and with it the session.
constexpr size_t kMaxCommandBytes = 2 * kMiB;
constexpr size_t kWaitBytes = 24;

void Encode(const Dim& dim, v1::Dim3& out) {
  out.set_x(dim.x);
  if (dim.y != 1) out.set_y(dim.y);
  if (dim.z != 1) out.set_z(dim.z);
}

// `bytes` is roughly what `fill` adds.
SyncPoint Submit(const std::shared_ptr<internal::TrackState>& queue, size_t bytes,
                 Queue::Waits waits, absl::FunctionRef<void(v1::SubmitRequest&)> fill) {
  internal::SessionState& session = *queue->session;
  auto point = std::make_shared<internal::PointState>(queue);
  bytes += waits.size() * kWaitBytes;
  point->value = session.stream.Submit(queue->id, bytes, point, [&](v1::SubmitRequest& request) {
    if (bytes > kMaxCommandBytes) {
      request.set_invalid(absl::StrCat("it has about ", FormatSize(bytes),
                                       ", far beyond the limit; use Buffer::Write for bulk data"));
      return;
    }
    for (const SyncPoint& wait : waits) {
      if (const auto encoded = Access::Encode(session, wait)) *request.add_waits() = *encoded;
    }
    fill(request);
  });
  return Access::MakePoint(std::move(point));
}

void Encode(const internal::DeviceState& device, uint64_t size, const BufferOptions& options,
            v1::AllocateBufferRequest& request) {
  request.set_device(device.description.id());
  request.set_size(size);
  request.set_memory_type(options.memory_type);
  request.mutable_usage()->Add(options.usage.begin(), options.usage.end());
  request.set_uninitialized(options.uninitialized);
}

// Refuses to put `bytes` at the start of a range that was given a smaller size.
bool Overflows(const v1::BufferRange& target, uint64_t bytes, v1::SubmitRequest& request) {
  if (!target.has_size() || bytes <= target.size()) return false;
  request.set_invalid(absl::StrCat(bytes, " bytes do not fit in a range of ", target.size(),
                                   " bytes of buffer ", target.buffer()));
  return true;
}

}  // namespace

SyncPoint Queue::Launch(const Kernel& kernel, const LaunchShape& shape,
                        absl::Span<const Argument> arguments, Waits waits) const {
  size_t bytes = 0;
  for (const Argument& argument : arguments) bytes += Access::SizeOf(argument);
  return Submit(state_, bytes, waits, [&](v1::SubmitRequest& request) {
    const internal::ProgramState& program = *Access::StateOf(kernel);
    v1::Launch& launch = *request.mutable_launch();
    launch.set_program(program.device->session == state_->session ? program.id : 0);
    launch.set_kernel_index(Access::IndexOf(kernel));
    Encode(shape.grid, *launch.mutable_grid());
    if (shape.block) Encode(*shape.block, *launch.mutable_block());
    launch.set_shared_bytes(shape.shared_bytes);
    for (const Argument& argument : arguments) {
      Access::Encode(*state_->session, argument, *launch.add_arguments());
    }
  });
}

SyncPoint Queue::Copy(const BufferRange& source, const BufferRange& target, Waits waits) const {
  return Submit(state_, 0, waits, [&](v1::SubmitRequest& request) {
    v1::BufferRange to;
    Access::Encode(*state_->session, target, to);
    if (Overflows(to, source.size(), request)) return;
    v1::Copy& copy = *request.mutable_copy();
    Access::Encode(*state_->session, source, *copy.mutable_source());
    copy.set_target(to.buffer());
    copy.set_target_offset(to.offset());
  });
}

SyncPoint Queue::FillBytes(const BufferRange& target, std::string_view pattern, Waits waits) const {
  return Submit(state_, pattern.size(), waits, [&](v1::SubmitRequest& request) {
    Access::Encode(*state_->session, target, *request.mutable_fill()->mutable_range());
    request.mutable_fill()->set_pattern(pattern);
  });
}

SyncPoint Queue::UpdateBytes(const BufferRange& target, std::string_view bytes, Waits waits) const {
  return Submit(state_, bytes.size(), waits, [&](v1::SubmitRequest& request) {
    v1::BufferRange to;
    Access::Encode(*state_->session, target, to);
    if (Overflows(to, bytes.size(), request)) return;
    v1::Update& update = *request.mutable_update();
    update.set_buffer(to.buffer());
    update.set_offset(to.offset());
    update.set_data(bytes);
  });
}

SyncPoint Queue::Barrier(Waits waits) const {
  return Submit(state_, 0, waits, [](v1::SubmitRequest& request) { request.mutable_barrier(); });
}

absl::Status Queue::Synchronize(absl::Duration timeout) const {
  return state_->session->stream.Synchronize({state_->device->description.id(), state_->id},
                                             timeout);
}

const v1::Device& Device::info() const { return state_->description.device(); }

Queue Device::queue() const {
  return Access::Make<Queue>(
      std::make_shared<internal::TrackState>(state_->session, state_, state_->description.queue()));
}

absl::StatusOr<Queue> Device::CreateQueue() const {
  v1::CreateQueueRequest request;
  request.set_device(state_->description.id());
  ASSIGN_OR_RETURN(const v1::Created created,
                   state_->session->Call<v1::Created>("CreateQueue", request));
  state_->session->stream.Register(created.id(), request.device());
  return Access::Make<Queue>(
      std::make_shared<internal::TrackState>(state_->session, state_, created.id()));
}

absl::StatusOr<Buffer> Device::Allocate(uint64_t size, const BufferOptions& options) const {
  v1::AllocateBufferRequest request;
  Encode(*state_, size, options, request);
  ASSIGN_OR_RETURN(const v1::Created created,
                   state_->session->Call<v1::Created>("AllocateBuffer", request));
  return Access::Make<Buffer>(std::make_shared<internal::BufferState>(state_, created.id(), size));
}

Buffer Device::AllocateAsync(uint64_t size, const BufferOptions& options) const {
  const uint64_t id = state_->session->stream.Add([&](v1::Command& command, uint64_t new_id) {
    Encode(*state_, size, options, *command.mutable_allocate_buffer());
    command.mutable_allocate_buffer()->set_id(new_id);
  });
  return Access::Make<Buffer>(std::make_shared<internal::BufferState>(state_, id, size));
}

absl::StatusOr<Program> Device::Load(const v1::ProgramSource& source,
                                     absl::Duration timeout) const {
  v1::LoadProgramRequest request;
  request.set_device(state_->description.id());
  *request.mutable_source() = source;
  ASSIGN_OR_RETURN(v1::Program loaded,
                   state_->session->Call<v1::Program>("LoadProgram", request, timeout));
  return Access::Make<Program>(std::make_shared<internal::ProgramState>(state_, std::move(loaded)));
}

absl::StatusOr<Program> Device::Load(v1::KernelFormat format, std::string_view code) const {
  v1::ProgramSource source;
  source.set_format(format);
  source.set_code(code);
  return Load(source);
}

absl::Status Device::Synchronize(absl::Duration timeout) const {
  return state_->session->stream.Synchronize({.device = state_->description.id()}, timeout);
}

absl::Status Device::Close() const { return state_->Close(); }

}  // namespace acceld

#include "acceld/device.h"

#include <cstddef>
#include <optional>

#include "acceld/internal/callers.h"
#include "acceld/internal/encode.h"
#include "acceld/internal/state.h"
#include "base/api/buffer_ids.h"
#include "base/api/errors.h"
#include "base/status_macros.h"
#include "base/text.h"

namespace acceld {
namespace {

using internal::Access;
using internal::ToDurationProto;

// A larger command would break the stream's message limit, and with it the session.
constexpr size_t kMaxCommandBytes = 2 * kMiB;
constexpr size_t kWaitBytes = 24;
constexpr size_t kMaxSentWaits = kMaxCommandBytes / kWaitBytes / 2;

void Encode(const internal::DeviceState& device, uint64_t size, const BufferOptions& options,
            v1::AllocateBufferRequest& request) {
  request.set_device(device.description.id());
  request.set_size(size);
  request.set_memory_type(options.memory_type);
  request.mutable_usage()->Add(options.usage.begin(), options.usage.end());
  request.set_uninitialized(options.uninitialized);
}

// Makes the operation fail in its turn, with the buffers that it may have been meant to write.
void MakeInvalid(const absl::Status& error, v1::SubmitRequest& request) {
  constexpr int kMaxOutputs = 16'384;
  auto& outputs = *request.mutable_invalid_outputs();
  const auto add_whole = [&](uint64_t buffer) {
    if (buffer != 0 && outputs.size() < kMaxOutputs) outputs.Add()->set_buffer(buffer);
  };
  const auto add_named = [&](const v1::Argument& argument) {
    ForEachRange(argument, [&](const v1::BufferRange& range) { add_whole(range.buffer()); });
    add_whole(argument.image().image());
  };
  for (const v1::Argument& argument : request.launch().arguments()) add_named(argument);
  for (const auto& patch : request.replay().arguments()) add_named(patch.value());
  for (const auto& patch : request.replay().buffers()) add_whole(patch.replacement());
  if (request.has_fill()) *outputs.Add() = request.fill().range();
  if (request.has_strided_copy()) *outputs.Add() = request.strided_copy().target().range();
  if (request.has_gemm()) *outputs.Add() = request.gemm().c().range();
  add_whole(request.copy().target());
  add_whole(request.update().buffer());
  add_whole(request.clear_image().region().image());
  add_whole(request.image_copy().target().region().image());
  add_whole(request.image_copy().target().range().buffer());
  request.set_invalid(error.message());
}

uint64_t IdIn(const internal::SessionState& session, const Graph& graph) {
  const internal::GraphState& recorded = *Access::StateOf(graph);
  return recorded.device->session.get() == &session ? recorded.id : 0;
}

// `request` has its operation.
absl::StatusOr<v1::BenchmarkResponse> Measure(const internal::DeviceState& device,
                                              v1::BenchmarkRequest& request,
                                              const BenchmarkOptions& options) {
  request.set_device(device.description.id());
  if (options.warmup_runs) request.set_warmup_runs(*options.warmup_runs);
  if (options.runs) request.set_runs(*options.runs);
  request.set_flush_cache(options.flush_cache);
  request.set_exclusive(options.exclusive);
  request.set_caller(internal::ThisCaller());
  if (options.time_limit) *request.mutable_time_limit() = ToDurationProto(*options.time_limit);
  return device.session->Call<v1::BenchmarkResponse>("Benchmark", request);
}

}  // namespace

SyncPoint Queue::Submit(size_t bytes, Waits waits,
                        absl::FunctionRef<absl::Status(v1::SubmitRequest&)> fill,
                        size_t implied_bytes) const {
  internal::SessionState& session = *state_->session;
  auto point = std::make_shared<internal::PointState>(state_);
  bytes += waits.size() * kWaitBytes;
  point->value = session.stream.Submit(
      state_->id, bytes + implied_bytes, point, [&](v1::SubmitRequest& request) {
        for (const SyncPoint& wait : waits.subspan(0, kMaxSentWaits)) {
          if (const auto encoded = Access::Encode(session, wait)) *request.add_waits() = *encoded;
        }
        request.set_timed(options_.timed);
        if (options_.time_limit)
          *request.mutable_time_limit() = ToDurationProto(*options_.time_limit);
        absl::Status encoded = fill(request);
        if (bytes > kMaxCommandBytes || waits.size() > kMaxSentWaits) {
          encoded = InvalidArgument("it has about ", FormatSize(bytes),
                                    ", far beyond the limit; use Buffer::Write for bulk data");
        }
        if (!encoded.ok()) MakeInvalid(encoded, request);
      });
  return Access::MakePoint(std::move(point));
}

Queue Queue::With(const OperationOptions& options) const {
  Queue queue = *this;
  queue.options_ = options;
  return queue;
}

SyncPoint Queue::Launch(const Kernel& kernel, const LaunchShape& shape,
                        absl::Span<const Argument> arguments, Waits waits) const {
  size_t bytes = 0;
  for (const Argument& argument : arguments) bytes += Access::SizeOf(argument);
  return Submit(bytes, waits, [&](v1::SubmitRequest& request) {
    EncodeLaunch(*state_->session, kernel, shape, arguments, *request.mutable_launch());
    return absl::OkStatus();
  });
}

SyncPoint Queue::Copy(const BufferRange& source, const BufferRange& target, Waits waits) const {
  return Submit(0, waits, [&](v1::SubmitRequest& request) {
    return EncodeCopy(*state_->session, source, target, *request.mutable_copy());
  });
}

SyncPoint Queue::Copy(const StridedCopy& copy, Waits waits) const {
  return Submit(0, waits, [&](v1::SubmitRequest& request) {
    return EncodeStridedCopy(*state_->session, copy, *request.mutable_strided_copy());
  });
}

SyncPoint Queue::Copy(const ImageCopy& copy, Waits waits) const {
  return Submit(0, waits, [&](v1::SubmitRequest& request) {
    EncodeImageCopy(*state_->session, copy, *request.mutable_image_copy());
    return absl::OkStatus();
  });
}

SyncPoint Queue::Clear(const ImageRegion& region, std::string_view texel, Waits waits) const {
  return Submit(texel.size(), waits, [&](v1::SubmitRequest& request) {
    EncodeClear(*state_->session, region, texel, *request.mutable_clear_image());
    return absl::OkStatus();
  });
}

SyncPoint Queue::Multiply(const Gemm& gemm, Waits waits) const {
  return Submit(0, waits, [&](v1::SubmitRequest& request) {
    return EncodeGemm(*state_->session, gemm, *request.mutable_gemm());
  });
}

SyncPoint Queue::FillNumber(const BufferRange& target, std::string_view pattern,
                            v1::NumberFormat format, Waits waits) const {
  return Submit(pattern.size(), waits, [&](v1::SubmitRequest& request) {
    return EncodeFill(*state_->session, target, pattern, format, *request.mutable_fill());
  });
}

SyncPoint Queue::UpdateNumbers(const BufferRange& target, std::string_view bytes,
                               v1::NumberFormat format, Waits waits) const {
  return Submit(bytes.size(), waits, [&](v1::SubmitRequest& request) {
    return EncodeUpdate(*state_->session, target, bytes, format, *request.mutable_update());
  });
}

SyncPoint Queue::Replay(const Graph& graph, const GraphPatches& patches, Waits waits) const {
  const internal::GraphState& recorded = *Access::StateOf(graph);
  const size_t bytes = Access::SizeOf(patches);
  const auto fill = [&](v1::SubmitRequest& request) {
    request.mutable_replay()->set_graph(IdIn(*state_->session, graph));
    Access::Encode(*state_->session, patches, *request.mutable_replay());
    return absl::OkStatus();
  };
  // The daemon limits how much of their graphs one batch's replays touch, which patches multiply.
  return Submit(bytes, waits, fill, recorded.encoded_bytes / (bytes > 0 ? 1 : 16));
}

SyncPoint Queue::Barrier(Waits waits) const {
  return Submit(0, waits, [](v1::SubmitRequest& request) {
    request.mutable_barrier();
    return absl::OkStatus();
  });
}

SyncPoint Queue::Recover(const BufferRange& range, Waits waits) const {
  return Submit(0, waits, [&](v1::SubmitRequest& request) {
    Access::Encode(*state_->session, range, *request.mutable_recover()->mutable_range());
    return absl::OkStatus();
  });
}

absl::StatusOr<std::string> Queue::ReadBytes(const BufferRange& source, Waits waits,
                                             absl::Duration timeout) const {
  const SyncPoint point = Submit(0, waits, [&](v1::SubmitRequest& request) {
    Access::Encode(*state_->session, source, *request.mutable_read()->mutable_range());
    return absl::OkStatus();
  });
  return state_->session->stream.AwaitResult({state_->id, Access::StateOf(point)->value}, timeout);
}

absl::Status Queue::Synchronize(absl::Duration timeout) const {
  return state_->session->stream.Synchronize({state_->device->description.id(), state_->id},
                                             timeout);
}

const v1::Device& Device::info() const { return state_->description.device(); }

Queue Device::queue() const {
  return Access::Make<Queue>(std::make_shared<internal::TimelineOwner>(
      state_->session, state_, state_->description.queue()));
}

absl::StatusOr<Queue> Device::CreateQueue() const {
  v1::CreateQueueRequest request;
  request.set_device(state_->description.id());
  ASSIGN_OR_RETURN(const v1::Created created,
                   state_->session->Call<v1::Created>("CreateQueue", request));
  state_->session->stream.Register(created.id(), request.device());
  return Access::Make<Queue>(
      std::make_shared<internal::TimelineOwner>(state_->session, state_, created.id()));
}

absl::StatusOr<Buffer> Device::Allocate(uint64_t size, const BufferOptions& options) const {
  v1::AllocateBufferRequest request;
  Encode(*state_, size, options, request);
  ASSIGN_OR_RETURN(const v1::Created created,
                   state_->session->Call<v1::Created>("AllocateBuffer", request));
  return Access::Make<Buffer>(
      std::make_shared<internal::BufferState>(state_, created.id(), size, options.number_format));
}

Buffer Device::AllocateAsync(uint64_t size, const BufferOptions& options) const {
  const uint64_t id = state_->session->stream.Add([&](v1::Command& command, uint64_t new_id) {
    Encode(*state_, size, options, *command.mutable_allocate_buffer());
    command.mutable_allocate_buffer()->set_id(new_id);
  });
  return Access::Make<Buffer>(
      std::make_shared<internal::BufferState>(state_, id, size, options.number_format));
}

absl::StatusOr<Image> Device::CreateImage(const ImageOptions& options) const {
  v1::AllocateBufferRequest request;
  request.set_device(state_->description.id());
  *request.mutable_image() = internal::EncodeImage(options);
  ASSIGN_OR_RETURN(const auto created,
                   state_->session->Call<v1::Created>("AllocateBuffer", request));
  v1::GetBufferRequest query;
  query.set_buffer(created.id());
  auto info = state_->session->Call<v1::BufferInfo>("GetBuffer", query);
  // It frees the image if that has failed.
  auto bytes =
      std::make_shared<internal::BufferState>(state_, created.id(), info.ok() ? info->size() : 0);
  RETURN_IF_ERROR(info.status());
  return Access::Make<Image>(Access::Make<Buffer>(std::move(bytes)), info->image());
}

absl::StatusOr<Buffer> Device::OpenShared(std::string_view name) const {
  v1::OpenSharedBufferRequest request;
  request.set_device(state_->description.id());
  request.set_name(name);
  ASSIGN_OR_RETURN(const auto shared,
                   state_->session->Call<v1::SharedBuffer>("OpenSharedBuffer", request));
  return Access::MakeBuffer(state_, shared.buffer());
}

namespace {

// A large model goes in a buffer, which is returned and must outlast the call.
absl::StatusOr<std::optional<Buffer>> PutSource(const Device& device,
                                                const v1::ProgramSource& source,
                                                v1::LoadProgramRequest& request) {
  constexpr size_t kMaxUnstagedBytes = size_t{32} << 20;
  const auto& state = *Access::StateOf(device);
  request.set_device(state.description.id());
  if (source.format() != v1::KERNEL_FORMAT_ONNX || source.ByteSizeLong() <= kMaxUnstagedBytes) {
    *request.mutable_source() = source;
    return std::nullopt;
  }
  const std::string bytes = source.SerializeAsString();
  ASSIGN_OR_RETURN(Buffer staged, device.Allocate(bytes.size()));
  RETURN_IF_ERROR(staged.Write(bytes.data(), bytes.size()));
  Access::Encode(*state.session, staged, *request.mutable_staged_source());
  return staged;
}

}  // namespace

absl::StatusOr<Program> Device::Load(const v1::ProgramSource& source,
                                     absl::Duration timeout) const {
  v1::LoadProgramRequest request;
  ASSIGN_OR_RETURN(const auto staged, PutSource(*this, source, request));
  ASSIGN_OR_RETURN(v1::Program loaded,
                   state_->session->Call<v1::Program>("LoadProgram", request, timeout));
  return Access::Make<Program>(std::make_shared<internal::ProgramState>(state_, std::move(loaded)));
}

absl::Status Device::Validate(const v1::ProgramSource& source, absl::Duration timeout) const {
  v1::LoadProgramRequest request;
  ASSIGN_OR_RETURN(const auto staged, PutSource(*this, source, request));
  ASSIGN_OR_RETURN(const auto verdict,
                   state_->session->Call<v1::ValidateResponse>("Validate", request, timeout));
  return verdict.has_error() ? FromProto(verdict.error()) : absl::OkStatus();
}

absl::StatusOr<Program> Device::Load(v1::KernelFormat format, std::string_view code) const {
  v1::ProgramSource source;
  source.set_format(format);
  source.set_code(code);
  return Load(source);
}

GraphRecorder Device::Record() const { return Access::Make<GraphRecorder>(state_); }

absl::StatusOr<v1::BenchmarkResponse> Device::Benchmark(const Kernel& kernel,
                                                        const LaunchShape& shape,
                                                        absl::Span<const Argument> arguments,
                                                        const BenchmarkOptions& options) const {
  v1::BenchmarkRequest request;
  EncodeLaunch(*state_->session, kernel, shape, arguments, *request.mutable_launch());
  return Measure(*state_, request, options);
}

absl::StatusOr<v1::BenchmarkResponse> Device::Benchmark(const Graph& graph,
                                                        const BenchmarkOptions& options) const {
  v1::BenchmarkRequest request;
  request.mutable_replay()->set_graph(IdIn(*state_->session, graph));
  return Measure(*state_, request, options);
}

absl::StatusOr<v1::BenchmarkResponse> Device::Benchmark(const Gemm& gemm,
                                                        const BenchmarkOptions& options) const {
  v1::BenchmarkRequest request;
  RETURN_IF_ERROR(EncodeGemm(*state_->session, gemm, *request.mutable_gemm()));
  return Measure(*state_, request, options);
}

absl::StatusOr<v1::ReadOutputResponse> Device::ReadOutput() const {
  v1::ReadOutputRequest request;
  request.set_device(state_->description.id());
  return state_->session->Call<v1::ReadOutputResponse>("ReadOutput", request);
}

absl::Status Device::Synchronize(absl::Duration timeout) const {
  return state_->session->stream.Synchronize({.device = state_->description.id()}, timeout);
}

absl::Status Device::Close() const { return state_->Close(); }

}  // namespace acceld

#include "backends/wgpu/recorder.h"

#include <atomic>
#include <bit>

#include "backends/handle.h"
#include "backends/wgpu/buffer.h"
#include "backends/wgpu/image.h"
#include "backends/wgpu/program.h"
#include "backends/wgsl/rules.h"
#include "base/api/errors.h"
#include "base/api/images.h"
#include "base/bytes.h"
#include "base/status_macros.h"
#include "base/text.h"

namespace acceld::backend::wgpu {
namespace {

constexpr uint64_t kChunkBytes = 8 * kMiB;
constexpr uint64_t kMaxHeldBytes = 32 * kMiB;
constexpr uint64_t kBytesHeldByALaunch = 32 * kKiB;
constexpr uint64_t kBytesHeldByACopy = 2 * kKiB;

WGPUTexelCopyTextureInfo StartOf(const ImageTransfer& transfer) {
  return {WgpuImage::Of(transfer.image), transfer.box.level,
          std::bit_cast<WGPUOrigin3D>(transfer.box.origin), WGPUTextureAspect_All};
}

const Pipeline& PipelineOf(const Dispatch& dispatch) {
  return static_cast<const WgpuProgram*>(dispatch.program)->pipeline(dispatch.kernel);
}

}  // namespace

Recorder::Recorder(const Context& context, Device& device, const Program& mover)
    : WordStager(device, mover, context.limits.minStorageBufferOffsetAlignment, kChunkBytes),
      context_(context),
      groups_(context) {}

WGPUCommandEncoder Recorder::Encoder() {
  if (encoder_ == nullptr) {
    encoder_ = Own(context_.wgpuDeviceCreateCommandEncoder(context_.device.get(), nullptr),
                   context_.wgpuCommandEncoderRelease);
  }
  return encoder_.get();
}

absl::Status Recorder::Submit() {
  if (encoder_ == nullptr) return TakeError();
  const auto commands = Own(context_.wgpuCommandEncoderFinish(encoder_.get(), nullptr),
                            context_.wgpuCommandBufferRelease);
  encoder_.reset();
  RETURN_IF_ERROR(TakeError());
  WGPUCommandBuffer handle = commands.get();
  unfinished_ = context_.wgpuQueueSubmitForIndex(context_.queue.get(), 1, &handle);
  return TakeError();
}

absl::Status Recorder::Finish() {
  RETURN_IF_ERROR(Submit());
  if (unfinished_) context_.wgpuDevicePoll(context_.device.get(), /*wait=*/1, &*unfinished_);
  unfinished_.reset();
  held_bytes_ = 0;
  return TakeError();
}

absl::Status Recorder::WriteWords(std::string_view words, const Range& target) {
  // The write goes before whatever is submitted next.
  RETURN_IF_ERROR((held_bytes_ += words.size()) > kMaxHeldBytes ? Finish() : Submit());
  context_.wgpuQueueWriteBuffer(context_.queue.get(), WgpuBuffer::Of(target.buffer), target.offset,
                                words.data(), words.size());
  Encoder();
  return TakeError();
}

absl::Status Recorder::ReadWords(const Range& source, const host::Rows& rows, char* target) {
  if (readback_ == nullptr || readback_->properties().size < source.size) {
    ASSIGN_OR_RETURN(readback_,
                     WgpuBuffer::Create(context_, source.size,
                                        WGPUBufferUsage_MapRead | WGPUBufferUsage_CopyDst));
  }
  RETURN_IF_ERROR(CopyWords({source, readback_.get(), 0}));
  RETURN_IF_ERROR(Finish());
  // Whichever thread next asks the device for news calls this.
  std::atomic<WGPUMapAsyncStatus> outcome{};
  const auto note = [](WGPUMapAsyncStatus status, WGPUStringView, void* place, void*) {
    static_cast<std::atomic<WGPUMapAsyncStatus>*>(place)->store(status);
  };
  WGPUBuffer buffer = WgpuBuffer::Of(readback_.get());
  context_.wgpuBufferMapAsync(buffer, WGPUMapMode_Read, 0, source.size,
                              {nullptr, WGPUCallbackMode_AllowSpontaneous, note, &outcome});
  while (outcome == WGPUMapAsyncStatus{})
    context_.wgpuDevicePoll(context_.device.get(), 0, nullptr);
  if (outcome != WGPUMapAsyncStatus_Success) return DeviceLost("wgpu cannot map a buffer");
  rows.Gather(
      static_cast<const char*>(context_.wgpuBufferGetConstMappedRange(buffer, 0, source.size)),
      target);
  context_.wgpuBufferUnmap(buffer);
  return TakeError();
}

absl::Status Recorder::WriteTexels(std::string_view texels, const ImageTransfer& transfer) {
  const uint64_t row = transfer.row_bytes();
  held_bytes_ += texels.size() / row * RoundUp(row, kRowAlignment);
  RETURN_IF_ERROR(held_bytes_ > kMaxHeldBytes ? Finish() : Submit());
  const WGPUTexelCopyTextureInfo start = StartOf(transfer);
  const WGPUTexelCopyBufferLayout layout{0, static_cast<uint32_t>(row), transfer.box.size[1]};
  const auto size = std::bit_cast<WGPUExtent3D>(transfer.box.size);
  context_.wgpuQueueWriteTexture(context_.queue.get(), &start, texels.data(), texels.size(),
                                 &layout, &size);
  Encoder();
  return TakeError();
}

absl::Status Recorder::CopyTexels(const ImageTransfer& transfer, uint64_t pitch) {
  held_bytes_ += kBytesHeldByACopy;
  if (held_bytes_ > kMaxHeldBytes) RETURN_IF_ERROR(Finish());
  const WGPUTexelCopyTextureInfo start = StartOf(transfer);
  const WGPUTexelCopyBufferInfo bytes{
      {transfer.bytes.offset, static_cast<uint32_t>(pitch), transfer.box.size[1]},
      WgpuBuffer::Of(transfer.bytes.buffer)};
  const auto size = std::bit_cast<WGPUExtent3D>(transfer.box.size);
  if (transfer.to_image) {
    context_.wgpuCommandEncoderCopyBufferToTexture(Encoder(), &bytes, &start, &size);
  } else {
    context_.wgpuCommandEncoderCopyTextureToBuffer(Encoder(), &start, &bytes, &size);
  }
  return TakeError();
}

absl::Status Recorder::CopyWords(const Copy& copy) {
  // It may be into a temporary buffer.
  held_bytes_ += copy.source.size;
  context_.wgpuCommandEncoderCopyBufferToBuffer(Encoder(), WgpuBuffer::Of(copy.source.buffer),
                                                copy.source.offset, WgpuBuffer::Of(copy.target),
                                                copy.target_offset, copy.source.size);
  return TakeError();
}

absl::Status Recorder::ClearWords(const Range& range) {
  context_.wgpuCommandEncoderClearBuffer(Encoder(), WgpuBuffer::Of(range.buffer), range.offset,
                                         range.size);
  return TakeError();
}

bool Recorder::NeedsCopy(const Dispatch& dispatch, size_t index) const {
  return wgsl::ReadsWrittenBuffer(PipelineOf(dispatch).declared, dispatch, index);
}

absl::Status Recorder::Bind(WGPUComputePassEncoder pass, const Dispatch& dispatch) {
  const Pipeline& pipeline = PipelineOf(dispatch);
  context_.wgpuComputePassEncoderSetPipeline(pass, pipeline.handle.get());
  for (uint32_t set = 0; set < pipeline.groups.size(); ++set) {
    ASSIGN_OR_RETURN(const auto group, groups_.Create(dispatch, set, pipeline.groups[set].get()));
    context_.wgpuComputePassEncoderSetBindGroup(pass, set, group.get(), 0, nullptr);
  }
  if (!dispatch.parameters.empty()) {
    context_.wgpuComputePassEncoderSetPushConstants(pass, 0, dispatch.parameters.size(),
                                                    dispatch.parameters.data());
  }
  return TakeError();
}

absl::Status Recorder::Launch(const Dispatch& dispatch) {
  held_bytes_ += kBytesHeldByALaunch;
  if (held_bytes_ > kMaxHeldBytes) RETURN_IF_ERROR(Finish());
  const Range& counts = dispatch.indirect_grid;
  const auto pass = Own(context_.wgpuCommandEncoderBeginComputePass(Encoder(), nullptr),
                        context_.wgpuComputePassEncoderRelease);
  RETURN_IF_ERROR(Bind(pass.get(), dispatch));
  if (counts.buffer != nullptr) {
    context_.wgpuComputePassEncoderDispatchWorkgroupsIndirect(
        pass.get(), WgpuBuffer::Of(counts.buffer), counts.offset);
  } else {
    const auto [x, y, z] = dispatch.grid;
    context_.wgpuComputePassEncoderDispatchWorkgroups(pass.get(), x, y, z);
  }
  context_.wgpuComputePassEncoderEnd(pass.get());
  return TakeError();
}

}  // namespace acceld::backend::wgpu

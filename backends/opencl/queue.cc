#include "backends/opencl/queue.h"

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <utility>

#include "absl/status/status.h"
#include "acceld/v1/program.pb.h"
#include "backends/handle.h"
#include "backends/host/stager.h"
#include "backends/marker_queue.h"
#include "backends/opencl/buffer.h"
#include "backends/opencl/image.h"
#include "backends/opencl/program.h"
#include "backends/shaders/signature.h"
#include "base/api/shapes.h"
#include "base/status_macros.h"

namespace acceld::backend::opencl {
namespace {

using Sizes = std::array<size_t, 3>;

class ClQueue final : public MarkerQueue, private host::Stager {
 public:
  ClQueue(const Context& context, Device& device, Downloads& downloads, cl_command_queue queue)
      : Stager(device),
        api_(context.api),
        downloads_(downloads),
        samplers_(context),
        queue_(Own(queue, api_.clReleaseCommandQueue)) {}

  absl::Status Enqueue(const Command& command) override { return Stage(command); }

  absl::Status Enqueue(const ImageTransfer& transfer) {
    const auto& [level, origin, size] = transfer.box;
    const Sizes start = {origin[0], origin[1], origin[2]};
    const Sizes region = {size[0], size[1], size[2]};
    cl_mem image = ClImage::Of(transfer.image, level);
    const auto& [buffer, offset, bytes] = transfer.bytes;
    if (buffer->properties().host == nullptr) {
      cl_mem memory = ClBuffer::Of(buffer);
      return Check(
          transfer.to_image
              ? api_.clEnqueueCopyBufferToImage(queue_.get(), memory, image, offset, start.data(),
                                                region.data(), 0, nullptr, nullptr)
              : api_.clEnqueueCopyImageToBuffer(queue_.get(), image, memory, start.data(),
                                                region.data(), offset, 0, nullptr, nullptr),
          "copying texels");
    }
    char* host = buffer->properties().host + offset;
    if (transfer.to_image) {
      RETURN_IF_ERROR(downloads_.AwaitBytes({host, bytes}));
      return Check(api_.clEnqueueWriteImage(queue_.get(), image, CL_FALSE, start.data(),
                                            region.data(), 0, 0, host, 0, nullptr, nullptr),
                   "clEnqueueWriteImage");
    }
    cl_event event = nullptr;
    RETURN_IF_ERROR(Check(api_.clEnqueueReadImage(queue_.get(), image, CL_FALSE, start.data(),
                                                  region.data(), 0, 0, host, 0, nullptr, &event),
                          "clEnqueueReadImage"));
    downloads_.Add({host, bytes}, event);
    return absl::OkStatus();
  }

  absl::Status EnqueueTimestamp() override {
    ASSIGN_OR_RETURN(Owned<cl_event> event, EnqueueMarker());
    timestamps_.push_back(std::move(event));
    return absl::OkStatus();
  }

  absl::StatusOr<int64_t> TakeTimestamp() override {
    cl_ulong nanos = 0;
    const cl_int result = api_.clGetEventProfilingInfo(
        timestamps_.front().get(), CL_PROFILING_COMMAND_END, sizeof(nanos), &nanos, nullptr);
    timestamps_.pop_front();
    RETURN_IF_ERROR(Check(result, "clGetEventProfilingInfo"));
    return static_cast<int64_t>(nanos);
  }

 private:
  absl::StatusOr<Owned<cl_event>> EnqueueMarker() {
    cl_event event = nullptr;
    RETURN_IF_ERROR(Check(api_.clEnqueueMarkerWithWaitList(queue_.get(), 0, nullptr, &event),
                          "clEnqueueMarkerWithWaitList"));
    return Own(event, api_.clReleaseEvent);
  }

  absl::StatusOr<Marker> Mark() override {
    ASSIGN_OR_RETURN(Owned<cl_event> event, EnqueueMarker());
    RETURN_IF_ERROR(Check(api_.clFlush(queue_.get()), "clFlush"));
    return Marker(std::move(event));
  }

  absl::StatusOr<bool> HasPassed(void* marker) override {
    cl_int state = CL_QUEUED;
    RETURN_IF_ERROR(
        Check(api_.clGetEventInfo(static_cast<cl_event>(marker), CL_EVENT_COMMAND_EXECUTION_STATUS,
                                  sizeof(state), &state, nullptr),
              "clGetEventInfo"));
    if (state < 0) return Check(state, "a command failed");
    return state == CL_COMPLETE;
  }

  absl::Status HoldFor(void* marker) override {
    auto* const event = static_cast<cl_event>(marker);
    return Check(api_.clEnqueueBarrierWithWaitList(queue_.get(), 1, &event, nullptr),
                 "clEnqueueBarrierWithWaitList");
  }

  absl::Status Upload(const char* source, const Range& target) override {
    RETURN_IF_ERROR(downloads_.AwaitBytes({source, target.size}));
    return Check(api_.clEnqueueWriteBuffer(queue_.get(), ClBuffer::Of(target.buffer), CL_FALSE,
                                           target.offset, target.size, source, 0, nullptr, nullptr),
                 "clEnqueueWriteBuffer");
  }

  absl::Status Download(const Range& source, char* target) override {
    cl_event event = nullptr;
    RETURN_IF_ERROR(
        Check(api_.clEnqueueReadBuffer(queue_.get(), ClBuffer::Of(source.buffer), CL_FALSE,
                                       source.offset, source.size, target, 0, nullptr, &event),
              "clEnqueueReadBuffer"));
    downloads_.Add({target, source.size}, event);
    return absl::OkStatus();
  }

  absl::Status Run(const Copy& copy) override {
    return Check(api_.clEnqueueCopyBuffer(
                     queue_.get(), ClBuffer::Of(copy.source.buffer), ClBuffer::Of(copy.target),
                     copy.source.offset, copy.target_offset, copy.source.size, 0, nullptr, nullptr),
                 "clEnqueueCopyBuffer");
  }

  absl::Status Run(const StridedCopy& copy) override {
    const BoxShape& box = copy.shape;
    // Within one buffer OpenCL takes only equal pitches.
    if (copy.source.buffer == copy.target.buffer ||
        std::min(box.source.row, box.target.row) < box.row_bytes) {
      return Stager::Run(copy);
    }
    const Sizes region = {box.row_bytes, box.rows, 1};
    for (uint64_t slice = 0; slice < box.slices; ++slice) {
      const Sizes from = {copy.source.offset + box.source.OffsetOf(slice, 0), 0, 0};
      const Sizes to = {copy.target.offset + box.target.OffsetOf(slice, 0), 0, 0};
      RETURN_IF_ERROR(
          Check(api_.clEnqueueCopyBufferRect(queue_.get(), ClBuffer::Of(copy.source.buffer),
                                             ClBuffer::Of(copy.target.buffer), from.data(),
                                             to.data(), region.data(), box.source.row, 0,
                                             box.target.row, 0, 0, nullptr, nullptr),
                "clEnqueueCopyBufferRect"));
    }
    return absl::OkStatus();
  }

  absl::Status Run(const Fill& fill) override {
    return Check(api_.clEnqueueFillBuffer(queue_.get(), ClBuffer::Of(fill.range.buffer),
                                          &fill.pattern, sizeof(fill.pattern), fill.range.offset,
                                          fill.range.size, 0, nullptr, nullptr),
                 "clEnqueueFillBuffer");
  }

  absl::StatusOr<const void*> HandleOf(const Dispatch& dispatch, const v1::Binding& binding,
                                       size_t index) {
    if (IsBuffer(binding)) return ClBuffer::From(dispatch.bindings[index]);
    const auto& [image, access] = dispatch.images[index];
    if (image == nullptr) return samplers_.For(access.sampler);
    return ClImage::Of(image, access.level);
  }

  absl::Status Run(const Dispatch& dispatch) override {
    cl_kernel kernel = static_cast<const ClProgram*>(dispatch.program)->kernel(dispatch.kernel);
    const auto set = [&](uint32_t index, size_t size, const void* value) {
      return Check(api_.clSetKernelArg(kernel, index, size, value), "clSetKernelArg");
    };
    for (const Range& range : dispatch.bindings) {
      if (range.buffer != nullptr) ClBuffer::ForgetSomeParts(range.buffer);
    }
    for (size_t i = 0; const v1::Binding& binding : dispatch.layout().bindings()) {
      ASSIGN_OR_RETURN(const void* handle, HandleOf(dispatch, binding, i++));
      RETURN_IF_ERROR(set(binding.binding(), sizeof(handle), static_cast<const void*>(&handle)));
    }
    RETURN_IF_ERROR(shaders::SetParameters(dispatch, set));
    Sizes offset{};
    Sizes global{};
    Sizes local{};
    cl_uint axes = dispatch.dimensions;
    for (cl_uint axis = 0; axis < global.size(); ++axis) {
      offset[axis] = dispatch.global_offset[axis];
      local[axis] = dispatch.block[axis];
      global[axis] = local[axis] * dispatch.grid[axis];
      if (global[axis] > 1 || offset[axis] > 0) axes = std::max(axes, axis + 1);
    }
    return Check(api_.clEnqueueNDRangeKernel(queue_.get(), kernel, axes, offset.data(),
                                             global.data(), local.data(), 0, nullptr, nullptr),
                 "clEnqueueNDRangeKernel");
  }

  const Api& api_;
  Downloads& downloads_;
  Samplers samplers_;
  const Owned<cl_command_queue> queue_;
  std::deque<Owned<cl_event>> timestamps_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Queue>> CreateClQueue(const Context& context, Device& device,
                                                     Downloads& downloads) {
  cl_int result = CL_SUCCESS;
  cl_command_queue queue = context.api.clCreateCommandQueue(context.handle.get(), context.device,
                                                            CL_QUEUE_PROFILING_ENABLE, &result);
  RETURN_IF_ERROR(Check(result, "clCreateCommandQueue"));
  return std::make_unique<ClQueue>(context, device, downloads, queue);
}

absl::Status EnqueueOnClQueue(Queue& queue, const ImageTransfer& transfer) {
  return static_cast<ClQueue&>(queue).Enqueue(transfer);
}

}  // namespace acceld::backend::opencl

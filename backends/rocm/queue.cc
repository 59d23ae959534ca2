#include "backends/rocm/queue.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <utility>
#include <variant>

#include "absl/status/status.h"
#include "backends/handle.h"
#include "backends/marker_queue.h"
#include "backends/rocm/program.h"
#include "base/api/errors.h"
#include "base/api/extent.h"
#include "base/api/shapes.h"
#include "base/status_macros.h"

namespace acceld::backend::rocm {
namespace {

class HipQueue final : public MarkerQueue {
 public:
  HipQueue(const Context& context, hipStream_t stream)
      : hip_(context), stream_(Own(stream, context.hipStreamDestroy)) {}

  absl::Status Enqueue(const Command& command) override {
    return std::visit([this](const auto& kind) { return Issue(kind); }, command);
  }

  absl::Status EnqueueTimestamp() override {
    ASSIGN_OR_RETURN(Owned<hipEvent_t> event, Record(hipEventDefault));
    timestamps_.push_back(std::move(event));
    return absl::OkStatus();
  }

  // HIP tells only the time between two events, as a float, so each is measured from the last.
  absl::StatusOr<int64_t> TakeTimestamp() override {
    const Owned<hipEvent_t> before = std::exchange(last_taken_, std::move(timestamps_.front()));
    timestamps_.pop_front();
    float milliseconds = 0;
    if (before != nullptr) {
      RETURN_IF_ERROR(
          hip_.Check(hip_.hipEventElapsedTime(&milliseconds, before.get(), last_taken_.get()),
                     "hipEventElapsedTime"));
    }
    return nanos_ += std::llround(1e6 * milliseconds);
  }

 private:
  absl::StatusOr<Owned<hipEvent_t>> Record(unsigned flags) const {
    hipEvent_t handle = nullptr;
    RETURN_IF_ERROR(
        hip_.Check(hip_.hipEventCreateWithFlags(&handle, flags), "hipEventCreateWithFlags"));
    auto event = Own(handle, hip_.hipEventDestroy);
    RETURN_IF_ERROR(hip_.Check(hip_.hipEventRecord(handle, stream_.get()), "hipEventRecord"));
    return event;
  }

  absl::StatusOr<Marker> Mark() override {
    // Without the second flag, the host need not see what the work wrote to its memory.
    ASSIGN_OR_RETURN(Owned<hipEvent_t> event,
                     Record(hipEventDisableTiming | hipEventReleaseToSystem));
    return Marker(std::move(event));
  }

  absl::StatusOr<bool> HasPassed(void* marker) override {
    const hipError_t result = hip_.hipEventQuery(static_cast<hipEvent_t>(marker));
    if (result != hipErrorNotReady) RETURN_IF_ERROR(hip_.Check(result, "hipEventQuery"));
    return result == hipSuccess;
  }

  absl::Status HoldFor(void* marker) override {
    return hip_.Check(hip_.hipStreamWaitEvent(stream_.get(), static_cast<hipEvent_t>(marker), 0),
                      "hipStreamWaitEvent");
  }

  absl::Status Issue(const Copy& copy) const {
    return hip_.Check(hip_.hipMemcpyAsync(PointerTo(copy.target, copy.target_offset),
                                          PointerTo(copy.source.buffer, copy.source.offset),
                                          copy.source.size, hipMemcpyDefault, stream_.get()),
                      "hipMemcpyAsync");
  }

  absl::Status Issue(const StridedCopy& copy) const {
    const BoxShape& box = copy.shape;
    const auto [least, most] = std::minmax(box.source.row, box.target.row);
    if (least < box.row_bytes || most > INT32_MAX)
      return CopyByRows(copy, [this](const Copy& row) { return Issue(row); });
    for (uint64_t slice = 0; slice < box.slices; ++slice) {
      RETURN_IF_ERROR(hip_.Check(
          hip_.hipMemcpy2DAsync(
              PointerTo(copy.target.buffer, copy.target.offset + box.target.OffsetOf(slice, 0)),
              box.target.row,
              PointerTo(copy.source.buffer, copy.source.offset + box.source.OffsetOf(slice, 0)),
              box.source.row, box.row_bytes, box.rows, hipMemcpyDefault, stream_.get()),
          "hipMemcpy2DAsync"));
    }
    return absl::OkStatus();
  }

  absl::Status Issue(const Fill& fill) const {
    return hip_.Check(hip_.hipMemsetD32Async(PointerTo(fill.range.buffer, fill.range.offset),
                                             std::bit_cast<int>(fill.pattern), fill.range.size / 4,
                                             stream_.get()),
                      "hipMemsetD32Async");
  }

  absl::Status Issue(const Dispatch& dispatch) const {
    const Extent& grid = dispatch.grid;
    const Extent& block = dispatch.block;
    for (size_t axis = 0; axis < grid.size(); ++axis) {
      if (uint64_t{grid[axis]} * block[axis] > UINT32_MAX)
        return InvalidArgument("the launch has 2^32 threads or more along axis ", axis,
                               ", which HIP does not take");
    }
    size_t size = dispatch.parameters.size();
    // NOLINTBEGIN(performance-no-int-to-ptr): the API passes numbers in place of pointers.
    std::array<void*, 5> packed = {HIP_LAUNCH_PARAM_BUFFER_POINTER,
                                   const_cast<char*>(dispatch.parameters.data()),
                                   HIP_LAUNCH_PARAM_BUFFER_SIZE, &size, HIP_LAUNCH_PARAM_END};
    // NOLINTEND(performance-no-int-to-ptr)
    return hip_.Check(
        hip_.hipModuleLaunchKernel(
            static_cast<const HipProgram*>(dispatch.program)->function(dispatch.kernel), grid[0],
            grid[1], grid[2], block[0], block[1], block[2], dispatch.shared_bytes, stream_.get(),
            nullptr, size == 0 ? nullptr : packed.data()),
        "hipModuleLaunchKernel");
  }

  const Context& hip_;
  const Owned<hipStream_t> stream_;
  std::deque<Owned<hipEvent_t>> timestamps_;
  Owned<hipEvent_t> last_taken_;
  int64_t nanos_ = 0;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Queue>> CreateHipQueue(const Context& context) {
  hipStream_t stream = nullptr;
  RETURN_IF_ERROR(context.Check(context.hipStreamCreateWithFlags(&stream, hipStreamNonBlocking),
                                "hipStreamCreateWithFlags"));
  return std::make_unique<HipQueue>(context, stream);
}

}  // namespace acceld::backend::rocm

#include "backends/level_zero/queue.h"

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <utility>
#include <variant>

#include "absl/status/status.h"
#include "acceld/v1/device.pb.h"
#include "backends/handle.h"
#include "backends/level_zero/program.h"
#include "backends/marker_queue.h"
#include "backends/shaders/signature.h"
#include "base/status_macros.h"

namespace acceld::backend::level_zero {
namespace {

constexpr uint32_t kEventsInAPool = 256;
constexpr uint64_t kTimestampsInAPage = 512;

class ZeQueue final : public MarkerQueue {
 public:
  ZeQueue(const Context& context, Device& device, Events& events, ze_command_list_handle_t list)
      : ze_(context),
        device_(device),
        events_(events),
        list_(Own(list, context.zeCommandListDestroy)) {}

  absl::Status Enqueue(const Command& command) override {
    return Ordered(std::visit([this](const auto& kind) { return Append(kind); }, command));
  }

  absl::Status EnqueueTimestamp() override {
    const uint64_t slot = timestamps_written_ % kTimestampsInAPage;
    if (timestamps_written_ / kTimestampsInAPage ==
        timestamps_taken_ / kTimestampsInAPage + pages_.size()) {
      ASSIGN_OR_RETURN(auto page, device_.Allocate(kTimestampsInAPage * sizeof(uint64_t),
                                                   v1::MEMORY_TYPE_HOST_CACHED));
      pages_.push_back(std::move(page));
    }
    RETURN_IF_ERROR(
        Ordered(Check(ze_.zeCommandListAppendWriteGlobalTimestamp(
                          list_.get(), TicksIn(*pages_.back()) + slot, nullptr, 0, nullptr),
                      "zeCommandListAppendWriteGlobalTimestamp")));
    ++timestamps_written_;
    return absl::OkStatus();
  }

  absl::StatusOr<int64_t> TakeTimestamp() override {
    const uint64_t ticks = TicksIn(*pages_.front())[timestamps_taken_ % kTimestampsInAPage];
    if (++timestamps_taken_ % kTimestampsInAPage == 0) pages_.pop_front();
    // The counter wraps.
    const ze_device_properties_t& device = ze_.adapter.properties;
    const uint64_t mask = UINT64_MAX >> (64 - std::clamp(device.timestampValidBits, 1U, 64U));
    const uint64_t elapsed = (ticks - std::exchange(last_ticks_, ticks)) & mask;
    const auto resolution = static_cast<double>(device.timerResolution);
    const bool per_second = device.stype == ZE_STRUCTURE_TYPE_DEVICE_PROPERTIES_1_2;
    return std::llround(static_cast<double>(all_ticks_ += elapsed) *
                        (per_second ? 1e9 / resolution : resolution));
  }

 private:
  static uint64_t* TicksIn(const Buffer& page) {
    return reinterpret_cast<uint64_t*>(page.properties().host);
  }

  absl::Status Barrier(ze_event_handle_t signal, ze_event_handle_t wait) const {
    return Check(ze_.zeCommandListAppendBarrier(list_.get(), signal, wait != nullptr ? 1 : 0,
                                                wait != nullptr ? &wait : nullptr),
                 "zeCommandListAppendBarrier");
  }

  // The commands of a list may run in any order, unless barriers stand between them.
  absl::Status Ordered(absl::Status appended) const {
    appended.Update(Barrier(nullptr, nullptr));
    return appended;
  }

  absl::StatusOr<Marker> Mark() override {
    ASSIGN_OR_RETURN(Marker event, events_.Take());
    RETURN_IF_ERROR(Barrier(static_cast<ze_event_handle_t>(event.get()), nullptr));
    return event;
  }

  absl::StatusOr<bool> HasPassed(void* marker) override {
    const ze_result_t result = ze_.zeEventQueryStatus(static_cast<ze_event_handle_t>(marker));
    if (result != ZE_RESULT_NOT_READY) RETURN_IF_ERROR(Check(result, "zeEventQueryStatus"));
    return result == ZE_RESULT_SUCCESS;
  }

  absl::Status HoldFor(void* marker) override {
    return Barrier(nullptr, static_cast<ze_event_handle_t>(marker));
  }

  absl::Status Append(const Copy& copy) const {
    return Check(
        ze_.zeCommandListAppendMemoryCopy(list_.get(), PointerTo(copy.target, copy.target_offset),
                                          PointerTo(copy.source.buffer, copy.source.offset),
                                          copy.source.size, nullptr, 0, nullptr),
        "zeCommandListAppendMemoryCopy");
  }

  absl::Status Append(const StridedCopy& copy) const {
    return CopyByRows(copy, [this](const Copy& row) { return Append(row); });
  }

  absl::Status Append(const Fill& fill) {
    // The specification does not say when a driver reads it.
    const auto pattern = std::make_shared<uint32_t>(fill.pattern);
    Keep(pattern);
    return Check(ze_.zeCommandListAppendMemoryFill(
                     list_.get(), PointerTo(fill.range.buffer, fill.range.offset), pattern.get(),
                     sizeof(uint32_t), fill.range.size, nullptr, 0, nullptr),
                 "zeCommandListAppendMemoryFill");
  }

  absl::Status Append(const Dispatch& dispatch) const {
    ze_kernel_handle_t kernel =
        static_cast<const ZeProgram*>(dispatch.program)->kernel(dispatch.kernel);
    const auto [x, y, z] = dispatch.block;
    RETURN_IF_ERROR(Check(ze_.zeKernelSetGroupSize(kernel, x, y, z), "zeKernelSetGroupSize"));
    RETURN_IF_ERROR(
        shaders::SetParameters(dispatch, [&](uint32_t index, size_t size, const void* value) {
          return Check(ze_.zeKernelSetArgumentValue(kernel, index, size, value),
                       "zeKernelSetArgumentValue");
        }));
    const ze_group_count_t groups{dispatch.grid[0], dispatch.grid[1], dispatch.grid[2]};
    return Check(
        ze_.zeCommandListAppendLaunchKernel(list_.get(), kernel, &groups, nullptr, 0, nullptr),
        "zeCommandListAppendLaunchKernel");
  }

  const Context& ze_;
  Device& device_;
  Events& events_;
  const Owned<ze_command_list_handle_t> list_;
  std::deque<std::unique_ptr<Buffer>> pages_;
  uint64_t timestamps_written_ = 0;
  uint64_t timestamps_taken_ = 0;
  uint64_t last_ticks_ = 0;
  uint64_t all_ticks_ = 0;
};

}  // namespace

absl::StatusOr<std::shared_ptr<void>> Events::Take() {
  const absl::MutexLock lock(mutex_);
  ze_event_handle_t event = nullptr;
  if (!spare_.empty()) {
    event = spare_.back();
    RETURN_IF_ERROR(Check(context_.zeEventHostReset(event), "zeEventHostReset"));
    spare_.pop_back();
  } else {
    if (all_.size() == pools_.size() * kEventsInAPool) {
      const ze_event_pool_desc_t wanted{ZE_STRUCTURE_TYPE_EVENT_POOL_DESC, nullptr,
                                        ZE_EVENT_POOL_FLAG_HOST_VISIBLE, kEventsInAPool};
      ze_device_handle_t device = context_.adapter.device;
      ze_event_pool_handle_t pool = nullptr;
      RETURN_IF_ERROR(
          Check(context_.zeEventPoolCreate(context_.handle.get(), &wanted, 1, &device, &pool),
                "zeEventPoolCreate"));
      pools_.push_back(Own(pool, context_.zeEventPoolDestroy));
    }
    // With these scopes the host sees the work's writes, and so does a queue that waits.
    const ze_event_desc_t wanted{ZE_STRUCTURE_TYPE_EVENT_DESC, nullptr,
                                 static_cast<uint32_t>(all_.size() % kEventsInAPool),
                                 ZE_EVENT_SCOPE_FLAG_HOST, ZE_EVENT_SCOPE_FLAG_HOST};
    RETURN_IF_ERROR(
        Check(context_.zeEventCreate(pools_.back().get(), &wanted, &event), "zeEventCreate"));
    all_.push_back(Own(event, context_.zeEventDestroy));
  }
  return std::shared_ptr<void>(event, [this](ze_event_handle_t done) {
    const absl::MutexLock guard(mutex_);
    spare_.push_back(done);
  });
}

absl::StatusOr<std::unique_ptr<Queue>> CreateZeQueue(const Context& context, Device& device,
                                                     Events& events) {
  const ze_command_queue_desc_t wanted{.stype = ZE_STRUCTURE_TYPE_COMMAND_QUEUE_DESC,
                                       .ordinal = context.adapter.queue_group,
                                       .mode = ZE_COMMAND_QUEUE_MODE_ASYNCHRONOUS};
  ze_command_list_handle_t list = nullptr;
  RETURN_IF_ERROR(Check(context.zeCommandListCreateImmediate(
                            context.handle.get(), context.adapter.device, &wanted, &list),
                        "zeCommandListCreateImmediate"));
  return std::make_unique<ZeQueue>(context, device, events, list);
}

}  // namespace acceld::backend::level_zero

#include "backends/vulkan/stopwatch.h"

#include <cmath>
#include <utility>

#include "backends/vulkan/api.h"
#include "base/status_macros.h"

namespace acceld::backend::vulkan {
namespace {

constexpr uint32_t kPoolSize = 256;

}  // namespace

absl::Status Stopwatch::Record(VkCommandBuffer commands) {
  if (recorded_ == pools_.size() * kPoolSize) {
    const VkQueryPoolCreateInfo info{.sType = VK_STRUCTURE_TYPE_QUERY_POOL_CREATE_INFO,
                                     .queryType = VK_QUERY_TYPE_TIMESTAMP,
                                     .queryCount = kPoolSize};
    ASSIGN_OR_RETURN(auto pool, ACCELD_VULKAN_MAKE(context_, QueryPool, info));
    pools_.push_back(std::move(pool));
  }
  VkQueryPool pool = pools_[recorded_ / kPoolSize].get();
  const uint32_t index = recorded_++ % kPoolSize;
  if (index == 0) context_.vkCmdResetQueryPool(commands, pool, 0, kPoolSize);
  context_.vkCmdWriteTimestamp(commands, VK_PIPELINE_STAGE_BOTTOM_OF_PIPE_BIT, pool, index);
  return absl::OkStatus();
}

absl::StatusOr<int64_t> Stopwatch::Take() {
  uint64_t reading = 0;
  RETURN_IF_ERROR(
      Check(context_.vkGetQueryPoolResults(context_.device, pools_.front().get(), taken_, 1,
                                           sizeof(reading), &reading, sizeof(reading),
                                           VK_QUERY_RESULT_64_BIT | VK_QUERY_RESULT_WAIT_BIT),
            "vkGetQueryPoolResults"));
  if (++taken_ == kPoolSize) {
    pools_.push_back(std::move(pools_.front()));
    pools_.pop_front();
    taken_ = 0;
    recorded_ -= kPoolSize;
  }
  const uint64_t mask = UINT64_MAX >> (64 - context_.adapter.timestamp_bits);
  ticks_ += (reading - last_reading_.value_or(reading)) & mask;
  last_reading_ = reading;
  return std::llround(static_cast<double>(ticks_) * context_.adapter.limits().timestampPeriod);
}

}  // namespace acceld::backend::vulkan

// The timestamps of one queue, in query pools that are used in turn.
#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <optional>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "backends/vulkan/context.h"

namespace acceld::backend::vulkan {

class Stopwatch {
 public:
  explicit Stopwatch(const Context& context) : context_(context) {}

  absl::Status Record(VkCommandBuffer commands);
  absl::StatusOr<int64_t> Take();

 private:
  const Context& context_;
  // The two counts are of queries from the start of the first pool.
  std::deque<Owned<VkQueryPool>> pools_;
  size_t taken_ = 0;
  size_t recorded_ = 0;
  // The device's counter wraps, so ticks are summed from one reading to the next.
  std::optional<uint64_t> last_reading_;
  uint64_t ticks_ = 0;
};

}  // namespace acceld::backend::vulkan

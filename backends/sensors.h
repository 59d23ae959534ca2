// What a device's hardware says of itself, whoever uses it. Plain data.
#pragma once

#include <optional>

namespace acceld::backend {

struct Sensors {
  // From 0 to 1.
  std::optional<double> utilization;
  std::optional<double> celsius;
  std::optional<double> watts;
  std::optional<double> memory_used_bytes;
};

}  // namespace acceld::backend

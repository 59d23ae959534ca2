// The benchmark's results, for people and for scripts.
#pragma once

#include <array>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "acceld/v1/device.pb.h"
#include "tests/bench/child.h"

namespace acceld::bench {

// In the order of Side.
inline constexpr std::array<std::string_view, 4> kSideNames = {"acceld", "native", "peer", "stock"};

struct Result {
  std::string_view name;
  std::string_view unit;
  std::array<std::optional<Figures>, kSideNames.size()> sides = {};
};

absl::StatusOr<std::string> ToJson(const v1::Device& device, const std::vector<Result>& results);
std::string ToTable(const v1::Device& device, const std::vector<Result>& results);

}  // namespace acceld::bench

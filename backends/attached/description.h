// From what an agent says of its device to what the daemon lists. Thread-safe.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "acceld/v1/device.pb.h"

namespace acceld::backend::attached {

// What the daemon has decided of an agent.
struct Identity {
  // Empty for the daemon's own browser.
  std::string owner;
  uint32_t slot = 0;
};

absl::StatusOr<v1::Device> ParseDescription(std::string_view json);

// Takes only names and limits from `claimed`, so that an agent cannot pose as other hardware or
// have another's memory charged. The result has no formats or features.
absl::StatusOr<v1::Device> Describe(const v1::Device& claimed, const Identity& identity);

}  // namespace acceld::backend::attached

// The dummy backend's programs: one kernel a line, such as `slow(buffer, u32) sleep 10ms`.
#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "acceld/v1/program.pb.h"

namespace acceld::backend::dummy {

enum class Behaviour : uint8_t {
  kNothing,
  kIncrement,
  kSleep,
  kHang,
  kFail,
  kLose,
  kCrash,
  kHold,
  kTake
};

struct ScriptKernel {
  v1::Kernel layout;
  Behaviour behaviour = Behaviour::kNothing;
  absl::Duration sleep;
  // Of the driver's memory: for as long as the program is loaded, or for good with each launch.
  uint64_t bytes = 0;
};

absl::StatusOr<std::vector<ScriptKernel>> ParseScript(std::string_view name, std::string_view text);

}  // namespace acceld::backend::dummy

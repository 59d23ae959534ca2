// Lists and describes Level Zero's devices. Thread-safe.
#pragma once

#include <vector>

#include "absl/status/statusor.h"
#include "acceld/v1/device.pb.h"
#include "backends/level_zero/api.h"

namespace acceld::backend::level_zero {

// GPUs come before NPUs. There is at least one.
absl::StatusOr<std::vector<Adapter>> ListAdapters(const Api& api);

v1::Device Describe(const Api& api, const Adapter& adapter, bool has_compiler);

}  // namespace acceld::backend::level_zero

// The operations that belong on no single device, which every backend refuses alike. Thread-safe.
#pragma once

#include <span>
#include <string>
#include <string_view>

#include "absl/status/status.h"

namespace acceld::compile {

// The refusal of the first of `unresolved` that has a category, or OK. `unsupported_reason` is the
// backend's.
absl::Status Refuse(std::string_view source_name, std::span<const std::string> unresolved,
                    std::string_view unsupported_reason);

}  // namespace acceld::compile

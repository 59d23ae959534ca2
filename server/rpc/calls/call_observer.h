#pragma once

#include <functional>
#include <string_view>

#include "absl/status/status.h"
#include "absl/time/time.h"

namespace acceld::rpc {

// Told of every call that ends, from its thread.
using CallObserver = std::function<void(std::string_view method, const absl::Status& status,
                                        absl::Duration latency)>;

}  // namespace acceld::rpc

// What `accelctl top` shows, as a web page. Thread-safe.
#pragma once

#include <string>

#include "server/core/core.h"

namespace acceld::metrics {

std::string StatusPage(const core::Core& core);

}  // namespace acceld::metrics

// What `accelctl top` shows, as a web page. Thread-safe.
#pragma once

#include <string>

#include "server/core/core.h"
#include "server/metrics/http.h"

namespace acceld::metrics {

// A stranger sees only devices and the daemon's own budgets: no session, tenant, user or path.
std::string StatusPage(const core::Core& core, Viewer viewer);

}  // namespace acceld::metrics

// Tells an operator why a driver may not see a device that is there. Belongs to one thread.
#pragma once

#include <string>

#include "backends/host_needs.h"

namespace acceld::backend {

// Names the first of its device nodes that this process may not open, and what to do about that.
// Empty if there is none.
std::string ExplainLockedNode(const HostNeeds& needs);

}  // namespace acceld::backend

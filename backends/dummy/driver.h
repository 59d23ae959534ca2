// A test double in host memory, with configurable limits and failures. docs/backends.md has its
// conventions and options.
#pragma once

#include <memory>

#include "backends/backend.h"
#include "backends/options.h"

namespace acceld::backend::dummy {

std::unique_ptr<Driver> CreateDriver(Options& options);

}  // namespace acceld::backend::dummy

// The headers that NVRTC is given in place of those that it lacks or cannot read. Thread-safe.
#pragma once

#include <string>
#include <vector>

#include "backends/cpp_kernels/standard_headers.h"

namespace acceld::backend::cuda {

// Those of the standard library, and those of the toolkit that `include_folders` do not have.
Headers NvrtcHeaders(const std::vector<std::string>& include_folders);

}  // namespace acceld::backend::cuda

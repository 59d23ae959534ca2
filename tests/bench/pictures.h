// The cases of images, for Vulkan devices. Each checks its results.
#pragma once

#include "absl/status/statusor.h"
#include "tests/bench/setup.h"

namespace acceld::bench {

// Microseconds for each launch of a filter over a 4K picture.
absl::StatusOr<Samples> ImageFilter(const Setup& setup);
// GB/s, from pageable memory on the same host.
absl::StatusOr<Samples> ImageUpload(const Setup& setup);

}  // namespace acceld::bench

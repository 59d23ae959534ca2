// The cases whose time is the GPU's own, for CUDA devices. Each checks its results.
#pragma once

#include <cstdint>

#include "absl/status/statusor.h"
#include "tests/bench/setup.h"

namespace acceld::bench {

enum class Precision : uint8_t { kF32, kTf32, kF16, kBf16 };

// Milliseconds for a product of two 8192 x 8192 matrices, by the host's clock.
absl::StatusOr<Samples> MatrixProduct(const Setup& setup, Precision precision);
// Microseconds for a kernel that updates `mebibytes`, as Device::Benchmark and as events tell.
absl::StatusOr<Samples> KernelTime(const Setup& setup, int mebibytes);

}  // namespace acceld::bench

// What the larger operations take. The messages of the same names in command.proto and
// timing.proto say what each field means.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "absl/time/time.h"
#include "acceld/buffer.h"
#include "acceld/v1/device.pb.h"

namespace acceld {

struct OperationOptions {
  // For SyncPoint::Timing.
  bool timed = false;
  // Past it the device is lost, with ERROR_REASON_TIME_LIMIT.
  std::optional<absl::Duration> time_limit;
};

// In bytes. A stride of 0 leaves no gap.
struct StridedCopy {
  struct Side {
    BufferRange range;
    uint64_t row_stride = 0;
    uint64_t slice_stride = 0;
  };

  Side source;
  Side target;
  uint64_t row_bytes = 0;
  uint32_t rows = 1;
  uint32_t slices = 1;
};

// Axes are listed outermost first.
struct TensorMap {
  BufferRange range;
  v1::NumberFormat number_format{};
  std::vector<uint64_t> shape;
  std::vector<uint64_t> strides;
  std::vector<uint32_t> box;
  std::vector<uint32_t> steps;
  uint32_t swizzle_bytes = 0;
  uint32_t l2_promotion_bytes = 0;
  bool fill_with_nan = false;
};

// C = alpha A B + beta C, row-major. Strides count elements.
struct Gemm {
  struct Matrix {
    BufferRange range;
    bool transposed = false;
    uint64_t row_stride = 0;
    std::optional<uint64_t> batch_stride;
  };

  Matrix a;
  Matrix b;
  Matrix c;
  uint32_t m = 0;
  uint32_t n = 0;
  uint32_t k = 0;
  uint32_t batch = 1;
  v1::NumberFormat input_format = v1::NUMBER_FORMAT_F32;
  v1::NumberFormat output_format{};
  bool tf32 = false;
  float alpha = 1;
  float beta = 0;
};

// What is unset is left to the daemon.
struct BenchmarkOptions {
  std::optional<uint32_t> warmup_runs;
  std::optional<uint32_t> runs;
  bool flush_cache = false;
  bool exclusive = false;
  std::optional<absl::Duration> time_limit;
};

}  // namespace acceld

// Matrix products through the host's cuBLAS, which is loaded at run time.
#pragma once

#include <memory>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "backends/backend.h"
#include "backends/cuda/api.h"  // IWYU pragma: keep
#include "backends/features.h"

namespace acceld::backend::cuda {

class Blas : public Object {
 public:
  // Whether the host has a cuBLAS for a driver of CUDA `driver_major`.
  static bool Exists(int driver_major);
  // For the calling thread's context. It takes some hundred milliseconds.
  static absl::StatusOr<std::unique_ptr<Blas>> Create(int driver_major);

  virtual absl::Status Enqueue(CUstream stream, const Gemm& gemm) = 0;
};

}  // namespace acceld::backend::cuda

// Matrix products through the host's cuBLAS, which is loaded at run time.
#pragma once

#include <memory>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "backends/backend.h"
#include "backends/cuda/api.h"
#include "backends/features.h"

namespace acceld::backend::cuda {

class Blas : public Object {
 public:
  // Whether the host has a cuBLAS that suits both the driver and the device.
  static bool Exists(const Api& api, CUdevice device);
  // For the calling thread's context. It takes some hundred milliseconds.
  static absl::StatusOr<std::unique_ptr<Blas>> Create(const Api& api, CUdevice device);

  virtual absl::Status Enqueue(CUstream stream, const Gemm& gemm) = 0;
};

}  // namespace acceld::backend::cuda

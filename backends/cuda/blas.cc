#include "backends/cuda/blas.h"

#include <cublas_v2.h>

#include <array>

#include "absl/strings/str_cat.h"
#include "acceld/v1/device.pb.h"
#include "acceld/v1/error.pb.h"
#include "backends/cuda/arguments.h"
#include "backends/cuda/toolkit.h"
#include "base/api/errors.h"
#include "base/api/shapes.h"
#include "base/os/dynamic_library.h"
#include "base/status_macros.h"

namespace acceld::backend::cuda {
namespace {

#define ACCELD_CUBLAS_FUNCTIONS(X) \
  X(cublasCreate)                  \
  X(cublasDestroy)                 \
  X(cublasGemmEx_64)               \
  X(cublasGemmStridedBatchedEx_64) \
  X(cublasGetStatusString)         \
  X(cublasSetMathMode)             \
  X(cublasSetStream)

cudaDataType TypeOf(v1::NumberFormat format) {
  if (format == v1::NUMBER_FORMAT_F32) return CUDA_R_32F;
  if (format == v1::NUMBER_FORMAT_F64) return CUDA_R_64F;
  return format == v1::NUMBER_FORMAT_F16 ? CUDA_R_16F : CUDA_R_16BF;
}

cublasOperation_t OperationOf(const GemmShape::Layout& matrix) {
  return matrix.transposed ? CUBLAS_OP_T : CUBLAS_OP_N;
}

void* StartOf(const Range& range) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  return reinterpret_cast<void*>(AddressOf(range.buffer, range.offset));
}

absl::StatusOr<DynamicLibrary> OpenCublas(const Api& api, CUdevice device) {
  const int capability = 10 * api.Attribute(device, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) +
                         api.Attribute(device, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR);
  // CUDA 13's libraries have no code for the GPUs before Turing.
  return OpenToolkitLibrary("cublas", capability < 75 ? 12 : api.version / 1000);
}

class Cublas final : public Blas {
 public:
  ~Cublas() override {
    if (handle_ != nullptr) api_.cublasDestroy(handle_);
  }

  absl::Status Start(const DynamicLibrary& file) {
    absl::Status bound;
#define ACCELD_BIND_MEMBER(name) bound.Update(file.Bind(ACCELD_SYMBOL(name), api_.name));
    ACCELD_CUBLAS_FUNCTIONS(ACCELD_BIND_MEMBER)
#undef ACCELD_BIND_MEMBER
    RETURN_IF_ERROR(bound);
    RETURN_IF_ERROR(Check(api_.cublasCreate(&handle_)));
    // Otherwise partial sums may be rounded to the output's format.
    return Check(api_.cublasSetMathMode(handle_, CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION));
  }

  absl::Status Enqueue(CUstream stream, const Gemm& gemm) override {
    RETURN_IF_ERROR(Check(api_.cublasSetStream(handle_, stream)));
    const auto& [a, b, c, m, n, k, batch, input_format, output_format, alpha, beta, tf32] =
        gemm.shape;
    const cudaDataType input = TypeOf(input_format);
    const cudaDataType output = TypeOf(output_format);
    auto compute = tf32 ? CUBLAS_COMPUTE_32F_FAST_TF32 : CUBLAS_COMPUTE_32F;
    // The factors have the type that sums are made in.
    const std::array<double, 2> wide = {alpha, beta};
    std::array<const void*, 2> factors = {&alpha, &beta};
    if (input == CUDA_R_64F) {
      compute = CUBLAS_COMPUTE_64F;
      factors = {wide.data(), wide.data() + 1};
    }
    // cuBLAS is column-major and so sees each matrix transposed: it is asked for B A.
    if (batch == 1) {
      return Check(api_.cublasGemmEx_64(
          handle_, OperationOf(b), OperationOf(a), n, m, k, factors[0], StartOf(gemm.b), input,
          b.row_stride, StartOf(gemm.a), input, a.row_stride, factors[1], StartOf(gemm.c), output,
          c.row_stride, compute, CUBLAS_GEMM_DEFAULT));
    }
    return Check(api_.cublasGemmStridedBatchedEx_64(
        handle_, OperationOf(b), OperationOf(a), n, m, k, factors[0], StartOf(gemm.b), input,
        b.row_stride, b.batch_stride, StartOf(gemm.a), input, a.row_stride, a.batch_stride,
        factors[1], StartOf(gemm.c), output, c.row_stride, c.batch_stride, batch, compute,
        CUBLAS_GEMM_DEFAULT));
  }

 private:
  absl::Status Check(cublasStatus_t status) const {
    if (status == CUBLAS_STATUS_SUCCESS) return absl::OkStatus();
    v1::ErrorReason reason = v1::ERROR_REASON_INTERNAL;
    if (status == CUBLAS_STATUS_ALLOC_FAILED) reason = v1::ERROR_REASON_OUT_OF_MEMORY;
    if (status == CUBLAS_STATUS_INVALID_VALUE) reason = v1::ERROR_REASON_INVALID_ARGUMENT;
    if (status == CUBLAS_STATUS_NOT_SUPPORTED || status == CUBLAS_STATUS_ARCH_MISMATCH) {
      reason = v1::ERROR_REASON_UNSUPPORTED;
    }
    return MakeError(reason, absl::StrCat("cuBLAS: ", api_.cublasGetStatusString(status)));
  }

  struct {
    ACCELD_CUBLAS_FUNCTIONS(ACCELD_DECLARE)
  } api_;
  cublasHandle_t handle_ = nullptr;
};

}  // namespace

bool Blas::Exists(const Api& api, CUdevice device) { return OpenCublas(api, device).ok(); }

absl::StatusOr<std::unique_ptr<Blas>> Blas::Create(const Api& api, CUdevice device) {
  ASSIGN_OR_RETURN(const DynamicLibrary file, OpenCublas(api, device));
  auto blas = std::make_unique<Cublas>();
  RETURN_IF_ERROR(blas->Start(file));
  return blas;
}

}  // namespace acceld::backend::cuda

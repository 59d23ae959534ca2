// cuBLAS's matrix products. The real library needs far more of the driver than the double has.
#include <cublas_v2.h>
#include <cuda.h>

#include <algorithm>
#include <cstdint>
#include <cstring>

#include "tests/drivers/cuda/context.h"
#include "tests/drivers/cuda/host.h"
#include "tests/drivers/cuda/ptx/arithmetic.h"
#include "tests/drivers/cuda/ptx/module.h"

using namespace acceld::test::cuda;  // NOLINT(google-build-using-namespace)

namespace {

ptx::Type NumberTypeOf(cudaDataType type) {
  if (type == CUDA_R_16BF) return {ptx::Type::kBfloat, 16};
  if (type == CUDA_R_16F) return {ptx::Type::kFloat, 16};
  return {ptx::Type::kFloat, static_cast<uint8_t>(type == CUDA_R_32F ? 32 : 64)};
}

// Column-major. Its rows and columns are counted after any transposition.
struct Matrix {
  uint64_t Address(int64_t batch, int64_t row, int64_t column) const {
    const int64_t within = transposed ? column + row * leading : row + column * leading;
    return reinterpret_cast<uint64_t>(start) + (batch * batch_stride + within) * (type.bits / 8);
  }

  double At(int64_t batch, int64_t row, int64_t column) const {
    uint64_t bits = 0;
    std::memcpy(&bits, HostPointer(Address(batch, row, column)), type.bits / 8);
    return ptx::ToDouble(bits, type);
  }

  bool IsValid(int64_t batches, int64_t rows, int64_t columns) const {
    if (leading < std::max<int64_t>(1, transposed ? columns : rows)) return false;
    if (batches * rows * columns == 0) return true;
    const uint64_t first = Address(0, 0, 0);
    const uint64_t end = Address(batches - 1, rows - 1, columns - 1) + type.bits / 8;
    return CurrentContext()->memory.Find(first, end - first) != nullptr;
  }

  const void* start;
  ptx::Type type;
  int64_t leading;
  int64_t batch_stride;
  bool transposed = false;
};

}  // namespace

// NOLINTBEGIN(readability-identifier-naming,readability-inconsistent-declaration-parameter-name)
struct cublasContext {
  CUstream stream = nullptr;
};

const char* cublasGetStatusString(cublasStatus_t) { return "refused by the test double"; }

cublasStatus_t cublasCreate(cublasHandle_t* out) {
  if (CheckContext() != CUDA_SUCCESS) return CUBLAS_STATUS_NOT_INITIALIZED;
  // CUDA 13's libraries have no code for GPUs before Turing.
  if (Host::Get().cublas >= 13 && CurrentContext()->gpu.capability < 75)
    return CUBLAS_STATUS_ARCH_MISMATCH;
  *out = new cublasContext;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasDestroy(cublasHandle_t handle) {
  delete handle;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetMathMode(cublasHandle_t, cublasMath_t) { return CUBLAS_STATUS_SUCCESS; }

cublasStatus_t cublasSetStream(cublasHandle_t handle, cudaStream_t stream) {
  handle->stream = stream;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasGemmStridedBatchedEx_64(
    cublasHandle_t handle, cublasOperation_t a_operation, cublasOperation_t b_operation, int64_t m,
    int64_t n, int64_t k, const void* alpha, const void* a_start, cudaDataType a_type,
    int64_t a_leading, long long a_stride, const void* b_start, cudaDataType b_type,
    int64_t b_leading, long long b_stride, const void* beta, void* c_start, cudaDataType c_type,
    int64_t c_leading, long long c_stride, int64_t batches, cublasComputeType_t compute,
    cublasGemmAlgo_t) {
  if (CheckStream(handle->stream) != CUDA_SUCCESS) return CUBLAS_STATUS_EXECUTION_FAILED;
  const Matrix a{a_start, NumberTypeOf(a_type), a_leading, a_stride, a_operation == CUBLAS_OP_T};
  const Matrix b{b_start, NumberTypeOf(b_type), b_leading, b_stride, b_operation == CUBLAS_OP_T};
  const Matrix c{c_start, NumberTypeOf(c_type), c_leading, c_stride};
  if (!a.IsValid(batches, m, k) || !b.IsValid(batches, k, n) || !c.IsValid(batches, m, n))
    return CUBLAS_STATUS_INVALID_VALUE;
  const auto factor = [&](const void* value) -> double {
    if (compute == CUBLAS_COMPUTE_64F) return *static_cast<const double*>(value);
    return *static_cast<const float*>(value);
  };
  handle->stream->Push([=, scale = factor(alpha), kept = factor(beta)] {
    for (int64_t i = 0; i < batches * m * n; ++i) {
      const int64_t batch = i / (m * n);
      const int64_t row = i % m;
      const int64_t column = i / m % n;
      double sum = 0;
      for (int64_t j = 0; j < k; ++j) sum += a.At(batch, row, j) * b.At(batch, j, column);
      sum = scale * sum + (kept != 0 ? kept * c.At(batch, row, column) : 0);
      const uint64_t bits = ptx::FromDouble(sum, c.type);
      std::memcpy(HostPointer(c.Address(batch, row, column)), &bits, c.type.bits / 8);
    }
  });
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasGemmEx_64(cublasHandle_t handle, cublasOperation_t a_operation,
                               cublasOperation_t b_operation, int64_t m, int64_t n, int64_t k,
                               const void* alpha, const void* a, cudaDataType a_type,
                               int64_t a_leading, const void* b, cudaDataType b_type,
                               int64_t b_leading, const void* beta, void* c, cudaDataType c_type,
                               int64_t c_leading, cublasComputeType_t compute,
                               cublasGemmAlgo_t algorithm) {
  return cublasGemmStridedBatchedEx_64(handle, a_operation, b_operation, m, n, k, alpha, a, a_type,
                                       a_leading, 0, b, b_type, b_leading, 0, beta, c, c_type,
                                       c_leading, 0, 1, compute, algorithm);
}
// NOLINTEND(readability-identifier-naming,readability-inconsistent-declaration-parameter-name)

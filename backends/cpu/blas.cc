#include "backends/cpu/blas.h"

#include <cblas.h>

#include "backends/runtime_library.h"
#include "base/api/errors.h"
#include "base/os/dynamic_library.h"
#include "base/status_macros.h"

namespace acceld::backend::cpu {
namespace {

int Narrow(int64_t length) { return static_cast<int>(length); }
CBLAS_TRANSPOSE TransposeOf(const auto& matrix) {
  return matrix.transposed ? CblasTrans : CblasNoTrans;
}
int ColumnStep(const auto& matrix) { return matrix.transposed ? 1 : Narrow(matrix.stride); }

void CallGemv(auto* gemv, const auto& product) {
  const auto& [a, b, c, m, n, k, alpha, beta] = product;
  gemv(CblasRowMajor, TransposeOf(a), Narrow(a.transposed ? k : m), Narrow(a.transposed ? m : k),
       alpha, a.start, Narrow(a.stride), b.start, ColumnStep(b), beta, c.start, ColumnStep(c));
}

template <typename Real>
void CallBlas(auto* gemm, auto* gemv, const Product<Real>& product) {
  const auto& [a, b, c, m, n, k, alpha, beta] = product;
  // gemm would first copy the whole matrix. But with no terms gemv would not scale C.
  if (k > 0 && n == 1) return CallGemv(gemv, product);
  if (k > 0 && m == 1) {
    return CallGemv(
        gemv, Product<Real>{b.Transposed(), a.Transposed(), c.Transposed(), n, m, k, alpha, beta});
  }
  gemm(CblasRowMajor, TransposeOf(a), TransposeOf(b), Narrow(m), Narrow(n), Narrow(k), alpha,
       a.start, Narrow(a.stride), b.start, Narrow(b.stride), beta, c.start, Narrow(c.stride));
}

}  // namespace

#define ACCELD_BLAS_FUNCTIONS(X) \
  X(cblas_dgemm)                 \
  X(cblas_dgemv) X(cblas_sgemm) X(cblas_sgemv) X(openblas_get_parallel) X(openblas_set_num_threads)

struct Blas::Functions {
  ACCELD_BLAS_FUNCTIONS(ACCELD_DECLARE)
};

absl::StatusOr<Blas> Blas::Load() {
  ASSIGN_OR_RETURN(const DynamicLibrary library,
                   OpenRuntime({"libopenblas.so.0"}, "install OpenBLAS"));
  auto api = std::make_shared<Functions>();
#define ACCELD_BIND_MEMBER(name) RETURN_IF_ERROR(library.Bind(#name, api->name));
  ACCELD_BLAS_FUNCTIONS(ACCELD_BIND_MEMBER)
#undef ACCELD_BIND_MEMBER
  // A serial build may lack locks, and one with OpenMP may ignore the number of threads.
  if (api->openblas_get_parallel() != OPENBLAS_THREAD)
    return Unavailable("this OpenBLAS is not built with pthreads; install one that is");
  api->openblas_set_num_threads(1);
  return Blas(std::move(api));
}

void Blas::Multiply(const Product<float>& product) const {
  CallBlas(functions_->cblas_sgemm, functions_->cblas_sgemv, product);
}

void Blas::Multiply(const Product<double>& product) const {
  CallBlas(functions_->cblas_dgemm, functions_->cblas_dgemv, product);
}

}  // namespace acceld::backend::cpu

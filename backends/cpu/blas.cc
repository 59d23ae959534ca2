#include "backends/cpu/blas.h"

#include "backends/runtime_library.h"
#include "base/errors.h"
#include "base/status_macros.h"

namespace acceld::backend::cpu {
namespace {

constexpr int kCblasRowMajor = 101;
constexpr int kCblasNoTrans = 111;
constexpr int kCblasTrans = 112;
// What openblas_get_parallel returns for a build with POSIX threads.
constexpr int kOpenBlasThread = 1;

int Narrow(int64_t length) { return static_cast<int>(length); }
int TransposeOf(const auto& matrix) { return matrix.transposed ? kCblasTrans : kCblasNoTrans; }
int ColumnStep(const auto& matrix) { return matrix.transposed ? 1 : Narrow(matrix.stride); }

void CallGemv(auto* gemv, const auto& product) {
  const auto& [a, b, c, m, n, k, alpha, beta] = product;
  gemv(kCblasRowMajor, TransposeOf(a), Narrow(a.transposed ? k : m), Narrow(a.transposed ? m : k),
       alpha, a.start, Narrow(a.stride), b.start, ColumnStep(b), beta, c.start, ColumnStep(c));
}

template <typename Real>
void CallBlas(const auto& functions, const Product<Real>& product) {
  const auto& [a, b, c, m, n, k, alpha, beta] = product;
  // gemm would first copy the whole matrix. But with no terms gemv would not scale C.
  if (k > 0 && n == 1) return CallGemv(functions.gemv, product);
  if (k > 0 && m == 1) {
    return CallGemv(functions.gemv, Product<Real>{b.Transposed(), a.Transposed(), c.Transposed(), n,
                                                  m, k, alpha, beta});
  }
  functions.gemm(kCblasRowMajor, TransposeOf(a), TransposeOf(b), Narrow(m), Narrow(n), Narrow(k),
                 alpha, a.start, Narrow(a.stride), b.start, Narrow(b.stride), beta, c.start,
                 Narrow(c.stride));
}

}  // namespace

absl::StatusOr<Blas> Blas::Load() {
  ASSIGN_OR_RETURN(const DynamicLibrary library,
                   OpenRuntime({"libopenblas.so.0"}, "install OpenBLAS"));
  Blas blas;
  int (*get_parallel)() = nullptr;
  void (*set_threads)(int) = nullptr;
  RETURN_IF_ERROR(library.Bind("cblas_sgemm", blas.single_.gemm));
  RETURN_IF_ERROR(library.Bind("cblas_sgemv", blas.single_.gemv));
  RETURN_IF_ERROR(library.Bind("cblas_dgemm", blas.double_.gemm));
  RETURN_IF_ERROR(library.Bind("cblas_dgemv", blas.double_.gemv));
  RETURN_IF_ERROR(library.Bind("openblas_get_parallel", get_parallel));
  RETURN_IF_ERROR(library.Bind("openblas_set_num_threads", set_threads));
  // A serial build may lack locks, and one with OpenMP may ignore the number of threads.
  if (get_parallel() != kOpenBlasThread)
    return Unavailable("this OpenBLAS is not built with pthreads; install one that is");
  set_threads(1);
  return blas;
}

void Blas::Multiply(const Product<float>& product) const { CallBlas(single_, product); }
void Blas::Multiply(const Product<double>& product) const { CallBlas(double_, product); }

}  // namespace acceld::backend::cpu

// OpenBLAS, which is loaded at run time. Each call stays on the thread that makes it. Thread-safe.
#pragma once

#include <cstdint>
#include <memory>
#include <utility>

#include "absl/status/statusor.h"

namespace acceld::backend::cpu {

// A row-major matrix, or the transpose of one.
template <typename Element>
struct Matrix {
  // The matrix that begins at this element.
  Matrix From(int64_t row, int64_t column) const {
    return {start + (transposed ? column * stride + row : row * stride + column), stride,
            transposed};
  }

  Matrix Transposed() const { return {start, stride, !transposed}; }

  Element* start = nullptr;
  // Elements from one stored row to the next.
  int64_t stride = 0;
  bool transposed = false;
};

// C = alpha A B + beta C, where A has m x k elements and B k x n. C is not transposed.
template <typename Input, typename Output = Input>
struct Product {
  Matrix<const Input> a;
  Matrix<const Input> b;
  Matrix<Output> c;
  int64_t m = 0;
  int64_t n = 0;
  int64_t k = 0;
  float alpha = 1;
  float beta = 0;
};

class Blas {
 public:
  // Of a length or a stride.
  static constexpr int64_t kMaxLength = INT32_MAX;

  static absl::StatusOr<Blas> Load();

  void Multiply(const Product<float>& product) const;
  void Multiply(const Product<double>& product) const;

 private:
  struct Functions;

  explicit Blas(std::shared_ptr<const Functions> functions) : functions_(std::move(functions)) {}

  std::shared_ptr<const Functions> functions_;
};

}  // namespace acceld::backend::cpu

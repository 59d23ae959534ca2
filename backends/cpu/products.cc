#include "backends/cpu/products.h"

#include <algorithm>
#include <cmath>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <numeric>
#include <vector>

#include "absl/status/status.h"
#include "acceld/v1/device.pb.h"
#include "backends/backend.h"
#include "backends/cpu/short_floats.h"
#include "base/api/errors.h"
#include "base/api/shapes.h"
#include "base/bytes.h"

namespace acceld::backend::cpu {
namespace {

// Multiplications that are worth waking a thread for.
constexpr double kLeastWork = 1 << 21;
// Loading or storing an element takes as long as so many of them.
constexpr double kElementWork = 16;
// Cores differ in speed and in how busy they are, which several tiles a thread even out. But a tile
// of fewer elements would spend too much of its time on reading.
constexpr double kTilesPerThread = 4;
constexpr double kLeastSplitTile = 128 * 128;
// Whole vector registers and cache lines.
constexpr int64_t kTileMultiple = 16;
// 16-bit matrices are converted in blocks of this side, which bounds a thread's scratch at 3 MiB.
constexpr int64_t kBlockSide = 512;

// How each C of a batch is cut.
struct Tiling {
  int64_t rows = 0;
  int64_t columns = 0;
  int64_t down = 1;
  int64_t across = 1;
  // Whether all the work together is worth more than one thread.
  bool is_parallel = false;
};

// Gives the threads equal shares, in tiles as square as possible: each reads its rows of A and its
// columns of B anew.
Tiling ChooseTiling(const GemmShape& shape, uint32_t threads) {
  const double m = shape.m;
  const double n = shape.n;
  const double work = m * n * shape.k + kElementWork * (m * n + (m + n) * shape.k);
  const uint32_t shares = threads / std::gcd(threads, shape.batch);
  const double rounds =
      std::clamp(std::floor(m * n / (shares * kLeastSplitTile)), 1.0, kTilesPerThread);
  const double most = threads == 1 ? 1 : shares * rounds;
  const auto tiles = static_cast<int64_t>(std::clamp<double>(work / kLeastWork, 1, most));
  const auto side = [](int64_t length, int64_t parts) {
    return std::min(length, DivideUp(DivideUp(length, parts), kTileMultiple) * kTileMultiple);
  };
  const auto cost = [](int64_t rows, int64_t columns) {
    return static_cast<double>(rows * columns) + kElementWork * static_cast<double>(rows + columns);
  };
  Tiling best{.rows = shape.m, .columns = shape.n};
  for (int64_t down = tiles; down > 0; --down) {
    const int64_t rows = side(shape.m, down);
    const int64_t columns = side(shape.n, tiles / down);
    if (cost(rows, columns) < cost(best.rows, best.columns)) best = {rows, columns};
  }
  best.down = DivideUp(shape.m, best.rows);
  best.across = DivideUp(shape.n, best.columns);
  best.is_parallel = work * shape.batch >= 2 * kLeastWork;
  return best;
}

// The part of `product` that makes `rows` x `columns` of C, or as many as are left.
template <typename Input, typename Output>
Product<Input, Output> TileOf(Product<Input, Output> product, int64_t top, int64_t left,
                              int64_t rows, int64_t columns) {
  product.a = product.a.From(top, 0);
  product.b = product.b.From(0, left);
  product.c = product.c.From(top, left);
  product.m = std::min(rows, product.m - top);
  product.n = std::min(columns, product.n - left);
  return product;
}

// Both have the same `transposed`.
template <typename From, typename To>
void Convert(Matrix<From> from, Matrix<To> to, int64_t rows, int64_t columns) {
  if (from.transposed) std::swap(rows, columns);
  for (int64_t row = 0; row < rows; ++row) {
    const From* source = from.start + row * from.stride;
    std::transform(source, source + columns, to.start + row * to.stride,
                   [](From value) { return static_cast<To>(value); });
  }
}

// Multiplies tiles on one thread.
class TileMultiplier {
 public:
  explicit TileMultiplier(const Blas& blas) : blas_(blas) {}

  template <typename Input, typename Output>
  void Multiply(const Product<Input, Output>& tile) {
    if constexpr (std::floating_point<Input>) {
      blas_.Multiply(tile);
    } else {
      for (int64_t top = 0; top < tile.m; top += kBlockSide) {
        for (int64_t left = 0; left < tile.n; left += kBlockSide)
          MultiplyAsF32(TileOf(tile, top, left, kBlockSide, kBlockSide));
      }
    }
  }

 private:
  // The BLAS has no 16-bit formats.
  template <typename Input, typename Output>
  void MultiplyAsF32(const Product<Input, Output>& block) {
    const auto& [a, b, c, m, n, k, alpha, beta] = block;
    c_.resize(std::max<size_t>(c_.size(), m * n));
    const Matrix<float> sums{c_.data(), n};
    if (beta != 0) Convert(c, sums, m, n);
    for (int64_t done = 0; done == 0 || done < k; done += kBlockSide) {
      const int64_t depth = std::min(kBlockSide, k - done);
      blas_.Multiply(Product<float>{Widen(a.From(0, done), m, depth, a_),
                                    Widen(b.From(done, 0), depth, n, b_), sums, m, n, depth, alpha,
                                    done == 0 ? beta : 1});
    }
    Convert(sums, c, m, n);
  }

  template <typename Input>
  static Matrix<const float> Widen(Matrix<const Input> matrix, int64_t rows, int64_t columns,
                                   std::vector<float>& scratch) {
    scratch.resize(std::max<size_t>(scratch.size(), rows * columns));
    const int64_t stride = std::max<int64_t>(matrix.transposed ? rows : columns, 1);
    Convert(matrix, Matrix<float>{scratch.data(), stride, matrix.transposed}, rows, columns);
    return {scratch.data(), stride, matrix.transposed};
  }

  const Blas& blas_;
  std::vector<float> a_;
  std::vector<float> b_;
  std::vector<float> c_;
};

template <typename Element>
Matrix<Element> MatrixOf(const Range& range, const GemmShape::Layout& layout, uint64_t index) {
  auto* first = reinterpret_cast<Element*>(range.buffer->properties().host + range.offset);
  return {first + index * layout.batch_stride, static_cast<int64_t>(layout.row_stride),
          layout.transposed != 0};
}

template <typename Input, typename Output>
host::Task GemmTask(const Gemm& gemm, const Blas& blas, ThreadPool& pool) {
  return [gemm, blas, &pool] {
    const GemmShape& shape = gemm.shape;
    const Tiling tiling = ChooseTiling(shape, pool.threads());
    const int64_t tiles = tiling.down * tiling.across;
    const auto multiply = [&](uint64_t begin, uint64_t end) {
      TileMultiplier multiplier(blas);
      for (uint64_t index = begin; index < end; ++index) {
        const Product<Input, Output> whole{MatrixOf<const Input>(gemm.a, shape.a, index / tiles),
                                           MatrixOf<const Input>(gemm.b, shape.b, index / tiles),
                                           MatrixOf<Output>(gemm.c, shape.c, index / tiles),
                                           shape.m,
                                           shape.n,
                                           shape.k,
                                           shape.alpha,
                                           shape.beta};
        const auto tile = static_cast<int64_t>(index % tiles);
        multiplier.Multiply(TileOf(whole, tile / tiling.across * tiling.rows,
                                   tile % tiling.across * tiling.columns, tiling.rows,
                                   tiling.columns));
      }
    };
    if (tiling.is_parallel) {
      pool.ParallelFor(shape.batch * tiles, multiply);
    } else {
      multiply(0, shape.batch * tiles);
    }
    return absl::OkStatus();
  };
}

}  // namespace

absl::StatusOr<host::Task> PrepareGemm(const Gemm& gemm, const Blas& blas, ThreadPool& pool) {
  const GemmShape& shape = gemm.shape;
  const auto longest = std::max<uint64_t>(
      {shape.m, shape.n, shape.k, shape.a.row_stride, shape.b.row_stride, shape.c.row_stride});
  if (longest > Blas::kMaxLength) {
    return LimitExceeded("a matrix has a length or a row stride of ", longest,
                         ", but the CPU takes at most ", Blas::kMaxLength, "; split the product");
  }
  const bool widens = shape.output == v1::NUMBER_FORMAT_F32;
  switch (shape.input) {
    case v1::NUMBER_FORMAT_F16:
      return (widens ? GemmTask<F16, float> : GemmTask<F16, F16>)(gemm, blas, pool);
    case v1::NUMBER_FORMAT_BF16:
      return (widens ? GemmTask<Bf16, float> : GemmTask<Bf16, Bf16>)(gemm, blas, pool);
    case v1::NUMBER_FORMAT_F64:
      return GemmTask<double, double>(gemm, blas, pool);
    default:
      return GemmTask<float, float>(gemm, blas, pool);
  }
}

}  // namespace acceld::backend::cpu

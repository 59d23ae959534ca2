#include "server/compiler/tensor/plan/gemm.h"

#include <cstdint>
#include <optional>
#include <utility>

#include "server/compiler/tensor/graph/shape.h"

namespace acceld::compile::tensor {
namespace {

// `strides` has at most one batch axis.
std::optional<GemmShape::Layout> LayoutOf(const Shape& strides, int64_t rows, int64_t columns) {
  GemmShape::Layout layout;
  if (strides.size() > 3 || (strides.size() == 3 && strides[0] < 0)) return std::nullopt;
  if (strides.size() == 3) layout.batch_stride = strides[0];
  int64_t row = strides.end()[-2];
  int64_t column = strides.back();
  if (columns > 1 && column != 1) {
    layout.transposed = 1;
    std::swap(rows, columns);
    std::swap(row, column);
  }
  if (rows == 1) row = columns;
  if ((columns > 1 && column != 1) || row < columns) return std::nullopt;
  layout.row_stride = row;
  return layout;
}

}  // namespace

Product Describe(const Expression& a, const Expression& b) {
  Product product{.a = a.root(),
                  .b = b.root(),
                  .batch = {a.shape.begin(), a.shape.end() - 2},
                  .m = a.shape.end()[-2],
                  .n = b.shape.back(),
                  .k = a.shape.back()};
  // The matrices' own strides follow those that this looks at.
  Coalesce(product.batch, {&product.a.outer, &product.b.outer});
  // A stack of dense matrices by one matrix is one taller product.
  if (product.batch.size() == 1 && product.b.outer[0] == 0 &&
      product.a.outer == DenseStrides({product.batch[0], product.m, product.k})) {
    product.m *= std::exchange(product.batch, {})[0];
    product.a.outer = DenseStrides({product.m, product.k});
    product.b.outer.erase(product.b.outer.begin());
  }
  return product;
}

bool SuitsGemm(const Expression& view) {
  Shape batch(view.shape.begin(), view.shape.end() - 2);
  Shape strides = view.root().outer;
  Coalesce(batch, {&strides});
  return LayoutOf(strides, view.shape.end()[-2], view.shape.back()).has_value();
}

GemmShape GemmOf(const Product& product) {
  return {.a = LayoutOf(product.a.outer, product.m, product.k).value_or(GemmShape::Layout()),
          .b = LayoutOf(product.b.outer, product.k, product.n).value_or(GemmShape::Layout()),
          .c = {static_cast<uint64_t>(product.n), static_cast<uint64_t>(product.m * product.n)},
          .m = static_cast<uint32_t>(product.m),
          .n = static_cast<uint32_t>(product.n),
          .k = static_cast<uint32_t>(product.k),
          .batch = static_cast<uint32_t>(Elements(product.batch)),
          .input = product.a.format,
          .output = product.a.format};
}

}  // namespace acceld::compile::tensor

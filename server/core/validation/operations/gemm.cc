#include "server/core/validation/operations/gemm.h"

#include <algorithm>
#include <cstdint>
#include <utility>

#include "absl/numeric/int128.h"
#include "absl/status/status.h"
#include "acceld/v1/device.pb.h"
#include "base/api/errors.h"
#include "base/api/names.h"
#include "base/api/shapes.h"
#include "base/bytes.h"
#include "base/status_macros.h"
#include "server/core/model/buffer.h"
#include "server/core/validation/arguments.h"
#include "server/core/validation/checks.h"
#include "server/core/validation/operation_builder.h"
#include "server/core/validation/operations/operations.h"

namespace acceld::core {
namespace {

struct MatrixSize {
  uint32_t rows;
  uint32_t columns;
  uint32_t batch;
  v1::NumberFormat format;
};

absl::Status CheckMatrix(const v1::Gemm::Matrix& matrix, MatrixSize size, wire::Range& range,
                         GemmShape::Layout& layout) {
  if (matrix.transposed()) std::swap(size.rows, size.columns);
  const uint64_t element = SizeOf(size.format);
  const uint64_t dense = std::max(size.columns, 1U);
  layout.transposed = matrix.transposed();
  layout.row_stride = matrix.row_stride() != 0 ? matrix.row_stride() : dense;
  RETURN_IF_ERROR(CheckBetween("row stride", layout.row_stride, dense, UINT32_MAX));
  layout.batch_stride =
      matrix.has_batch_stride() ? matrix.batch_stride() : layout.row_stride * size.rows;
  RETURN_IF_ERROR(CheckBetween("batch stride", layout.batch_stride, 0, INT64_MAX));
  RETURN_IF_ERROR(CheckAligned("offset", range.offset, element));
  return Fit(
      range,
      {{{size.columns, 1}, {size.rows, layout.row_stride}, {size.batch, layout.batch_stride}}},
      element, element);
}

absl::Status CheckNumbers(const GemmShape& shape) {
  if (shape.input != v1::NUMBER_FORMAT_F32 && shape.input != v1::NUMBER_FORMAT_F16 &&
      shape.input != v1::NUMBER_FORMAT_BF16) {
    return Unsupported("the inputs are ", NameOf(shape.input), "; they may be f32, f16 or bf16");
  }
  if (shape.output != shape.input && shape.output != v1::NUMBER_FORMAT_F32) {
    return Unsupported("the output is ", NameOf(shape.output), "; it may be f32, or as the inputs");
  }
  if (shape.tf32 != 0 && shape.input != v1::NUMBER_FORMAT_F32) {
    return InvalidArgument("tf32 is for inputs of f32, not of ", NameOf(shape.input));
  }
  return absl::OkStatus();
}

// Matrices that follow each other, or whose rows take turns.
absl::Status CheckResultsApart(const GemmShape& shape) {
  const auto& [row_stride, batch_stride, transposed] = shape.c;
  if (transposed != 0) return InvalidArgument("C cannot be transposed");
  if (shape.batch <= 1 || shape.m == 0 || batch_stride >= (shape.m - 1) * row_stride + shape.n ||
      (batch_stride >= shape.n &&
       absl::uint128(shape.batch - 1) * batch_stride + shape.n <= row_stride)) {
    return absl::OkStatus();
  }
  return InvalidArgument("with a batch stride of ", batch_stride, " the matrices of C overlap");
}

}  // namespace

absl::StatusOr<wire::Gemm> CheckGemm(const v1::Gemm& gemm, RangeResolver resolve) {
  const bool same_output = gemm.output_format() == v1::NUMBER_FORMAT_UNSPECIFIED;
  wire::Gemm result{.shape = {.m = gemm.m(),
                              .n = gemm.n(),
                              .k = gemm.k(),
                              .batch = gemm.has_batch() ? gemm.batch() : 1,
                              .input = gemm.input_format(),
                              .output = same_output ? gemm.input_format() : gemm.output_format(),
                              .alpha = gemm.has_alpha() ? gemm.alpha() : 1,
                              .beta = gemm.beta(),
                              .tf32 = gemm.tf32()}};
  auto& [a, b, c, shape] = result;
  RETURN_IF_ERROR(CheckNumbers(shape));
  ASSIGN_OR_RETURN(a, resolve(gemm.a().range(), v1::BUFFER_USAGE_STORAGE));
  ASSIGN_OR_RETURN(b, resolve(gemm.b().range(), v1::BUFFER_USAGE_STORAGE));
  ASSIGN_OR_RETURN(c, resolve(gemm.c().range(), v1::BUFFER_USAGE_STORAGE));
  RETURN_IF_ERROR(WithContext(
      CheckMatrix(gemm.a(), {shape.m, shape.k, shape.batch, shape.input}, a, shape.a), "A"));
  RETURN_IF_ERROR(WithContext(
      CheckMatrix(gemm.b(), {shape.k, shape.n, shape.batch, shape.input}, b, shape.b), "B"));
  RETURN_IF_ERROR(WithContext(
      CheckMatrix(gemm.c(), {shape.m, shape.n, shape.batch, shape.output}, c, shape.c), "C"));
  RETURN_IF_ERROR(CheckResultsApart(shape));
  RETURN_IF_ERROR(CheckDisjoint(a, c));
  RETURN_IF_ERROR(CheckDisjoint(b, c));
  return result;
}

absl::Status Check(const v1::Gemm& gemm, OperationBuilder& builder) {
  RETURN_IF_ERROR(CheckFeature(builder.device().info(), v1::FEATURE_GEMM));
  ASSIGN_OR_RETURN(const wire::Gemm checked, CheckGemm(gemm, builder.Resolver()));
  if (const Buffer& c = ***builder.FindBuffer(gemm.c().range().buffer()); c.shared != nullptr)
    return CheckUsage(c, v1::BUFFER_USAGE_TRANSFER_DESTINATION);
  builder.operation().body += BytesOf(checked);
  const GemmShape& shape = checked.shape;
  const bool dense =
      checked.c.size == uint64_t{shape.m} * shape.n * shape.batch * SizeOf(shape.output);
  builder.operation().AddAccess(checked.a, wire::Access::Mode::kRead);
  builder.operation().AddAccess(checked.b, wire::Access::Mode::kRead);
  if (shape.beta != 0) builder.operation().AddAccess(checked.c, wire::Access::Mode::kRead);
  builder.operation().AddAccess(
      checked.c, dense ? wire::Access::Mode::kOverwrite : wire::Access::Mode::kModify);
  return absl::OkStatus();
}

void AddOutputs(const v1::Gemm& gemm, OperationBuilder& builder) {
  builder.AddOutput(gemm.c().range());
}

}  // namespace acceld::core

#include "server/core/validation/layouts.h"

#include <algorithm>
#include <array>
#include <cstdint>
#include <initializer_list>
#include <span>
#include <string_view>

#include "absl/numeric/int128.h"
#include "absl/strings/str_join.h"
#include "acceld/v1/device.pb.h"
#include "base/api/errors.h"
#include "base/api/names.h"
#include "base/api/shapes.h"
#include "base/status_macros.h"

namespace acceld::core {
namespace {

// Some devices take a command for each row.
constexpr uint64_t kMaxRows = 1 << 24;

// Each is at most 2^32 long, so a few times their strides fit in 128 bits.
struct Axis {
  uint64_t length;
  uint64_t stride;
};

// Cuts `range` to the elements that `axes` reach. Strides count `unit` bytes.
absl::Status Fit(wire::Range& range, std::span<const Axis> axes, uint64_t last_bytes,
                 uint64_t unit = 1) {
  absl::uint128 reach = last_bytes;
  for (const auto& [length, stride] : axes) reach += absl::uint128(length - 1) * stride * unit;
  if (last_bytes == 0 || std::ranges::count(axes, 0, &Axis::length) > 0) reach = 0;
  if (reach > range.size) {
    return InvalidArgument("it reaches over ", reach, " bytes, but its range of buffer ",
                           range.buffer, " has ", range.size);
  }
  range.size = absl::Uint128Low64(reach);
  return absl::OkStatus();
}

absl::Status CheckAligned(std::string_view what, uint64_t value, uint64_t multiple) {
  if (value % multiple == 0) return absl::OkStatus();
  return InvalidArgument("its ", what, ", ", value, " bytes, is not a multiple of ", multiple);
}

absl::Status CheckBetween(std::string_view what, absl::uint128 value, absl::uint128 least,
                          absl::uint128 most) {
  if (value >= least && value <= most) return absl::OkStatus();
  if (value < least)
    return InvalidArgument("its ", what, " is ", value, "; it must be at least ", least);
  return InvalidArgument("its ", what, " is ", value, "; the limit is ", most);
}

absl::Status CheckOneOf(std::string_view what, uint32_t value,
                        std::initializer_list<uint32_t> choices) {
  if (std::ranges::count(choices, value) > 0) return absl::OkStatus();
  return InvalidArgument("its ", what, " is ", value, "; it must be one of ",
                         absl::StrJoin(choices, ", "));
}

absl::Status CheckSide(const v1::StridedCopy::Side& side, const BoxShape& box, wire::Range& range,
                       BoxShape::Strides& strides) {
  strides.row = side.row_stride() != 0 ? side.row_stride() : box.row_bytes;
  const absl::uint128 dense = absl::uint128(strides.row) * box.rows;
  RETURN_IF_ERROR(CheckBetween("row stride", strides.row, box.row_bytes, UINT64_MAX));
  RETURN_IF_ERROR(CheckBetween("slice", dense, 0, UINT64_MAX));
  strides.slice = side.slice_stride() != 0 ? side.slice_stride() : absl::Uint128Low64(dense);
  const absl::uint128 gap = box.rows > 0 ? strides.row - box.row_bytes : 0;
  RETURN_IF_ERROR(CheckBetween("slice stride", strides.slice, dense - gap, UINT64_MAX));
  return Fit(range, {{{box.rows, strides.row}, {box.slices, strides.slice}}}, box.row_bytes);
}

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

absl::Status CheckTile(const v1::TensorMap& map, TensorShape& shape) {
  const uint64_t row_bytes = shape.box[0] * shape.strides[0];
  RETURN_IF_ERROR(CheckOneOf("swizzle", map.swizzle_bytes(), {0, 32, 64, 128}));
  RETURN_IF_ERROR(CheckOneOf("L2 promotion", map.l2_promotion_bytes(), {0, 64, 128, 256}));
  RETURN_IF_ERROR(CheckAligned("box's row", row_bytes, 16));
  if (map.swizzle_bytes() != 0 && row_bytes > map.swizzle_bytes()) {
    return InvalidArgument("its box's row has ", row_bytes, " bytes, more than its swizzle of ",
                           map.swizzle_bytes());
  }
  if (map.fill_with_nan() && !IsFloat(shape.format)) {
    return InvalidArgument(NameOf(shape.format), " has no NaN to fill with");
  }
  shape.swizzle_bytes = map.swizzle_bytes();
  shape.l2_promotion_bytes = map.l2_promotion_bytes();
  shape.fill_with_nan = map.fill_with_nan();
  return absl::OkStatus();
}

}  // namespace

absl::Status CheckDisjoint(const wire::Range& first, const wire::Range& second) {
  const uint64_t first_end = first.offset + first.size;
  const uint64_t second_end = second.offset + second.size;
  if (first.buffer != second.buffer ||
      std::max(first.offset, second.offset) >= std::min(first_end, second_end)) {
    return absl::OkStatus();
  }
  return InvalidArgument("ranges [", first.offset, ", ", first_end, ") and [", second.offset, ", ",
                         second_end, ") of buffer ", first.buffer, " overlap");
}

absl::StatusOr<wire::StridedCopy> CheckStridedCopy(const v1::StridedCopy& copy,
                                                   RangeResolver resolve) {
  wire::StridedCopy result{.shape = {copy.row_bytes(), copy.has_rows() ? copy.rows() : 1,
                                     copy.has_slices() ? copy.slices() : 1}};
  auto& [source, target, box] = result;
  RETURN_IF_ERROR(CheckBetween("number of rows", uint64_t{box.rows} * box.slices, 0, kMaxRows));
  ASSIGN_OR_RETURN(source, resolve(copy.source().range(), v1::BUFFER_USAGE_TRANSFER_SOURCE));
  ASSIGN_OR_RETURN(target, resolve(copy.target().range(), v1::BUFFER_USAGE_TRANSFER_DESTINATION));
  RETURN_IF_ERROR(WithContext(CheckSide(copy.source(), box, source, box.source), "the source"));
  RETURN_IF_ERROR(WithContext(CheckSide(copy.target(), box, target, box.target), "the target"));
  RETURN_IF_ERROR(CheckDisjoint(source, target));
  return result;
}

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

absl::StatusOr<wire::MapPatch> CheckTensorMap(const v1::TensorMap& map, RangeResolver resolve) {
  constexpr uint64_t kAlignment = 16;
  const int count = map.shape_size();
  RETURN_IF_ERROR(CheckBetween("number of axes", count, 1, TensorShape::kMaxAxes));
  if (map.box_size() != count || (!map.strides().empty() && map.strides_size() != count - 1) ||
      (!map.steps().empty() && map.steps_size() != count)) {
    return InvalidArgument("with ", count, " axes it takes a box of ", count, ", and if any, ",
                           count, " steps and ", count - 1, " strides");
  }
  TensorShape shape{.strides = {SizeOf(map.number_format())},
                    .axes = static_cast<uint32_t>(count),
                    .format = map.number_format()};
  if (shape.strides[0] == 0) return InvalidArgument("it has no number format");
  std::array<Axis, TensorShape::kMaxAxes> axes{};
  for (int axis = 0, given = count - 1; axis < count; ++axis, --given) {
    shape.lengths[axis] = map.shape(given);
    shape.box[axis] = map.box(given);
    shape.steps[axis] = map.steps().empty() ? 1 : map.steps(given);
    RETURN_IF_ERROR(CheckBetween("length", shape.lengths[axis], 1, uint64_t{1} << 32));
    RETURN_IF_ERROR(CheckBetween("box's length", shape.box[axis], 1, 256));
    RETURN_IF_ERROR(CheckBetween("step", shape.steps[axis], 1, 8));
    if (axis > 0) {
      const absl::uint128 dense = absl::uint128(shape.strides[axis - 1]) * shape.lengths[axis - 1];
      const absl::uint128 stride = map.strides().empty() ? dense : map.strides(given);
      RETURN_IF_ERROR(CheckBetween("stride", stride, 0, (uint64_t{1} << 40) - 1));
      shape.strides[axis] = absl::Uint128Low64(stride);
      RETURN_IF_ERROR(CheckAligned("stride", shape.strides[axis], kAlignment));
    }
    axes[axis] = {shape.lengths[axis], shape.strides[axis]};
  }
  RETURN_IF_ERROR(CheckTile(map, shape));
  ASSIGN_OR_RETURN(wire::Range range, resolve(map.range(), v1::BUFFER_USAGE_STORAGE));
  RETURN_IF_ERROR(CheckAligned("offset", range.offset, kAlignment));
  RETURN_IF_ERROR(Fit(range, std::span(axes).first(count), shape.strides[0]));
  return wire::MapPatch{{range.buffer, range.offset}, shape};
}

}  // namespace acceld::core

#include "server/core/validation/layouts.h"

#include <gmock/gmock.h>
#include <google/protobuf/text_format.h>
#include <gtest/gtest.h>

#include <string_view>
#include <utility>

#include "absl/status/statusor.h"
#include "acceld/v1/command.pb.h"
#include "acceld/v1/error.pb.h"
#include "base/api/errors.h"
#include "base/api/shapes.h"
#include "server/core/validation/operations/gemm.h"
#include "server/protocol/wire.h"
#include "tests/support/matchers.h"

namespace acceld::core {
namespace {

using test::IsInvalid;
using test::Must;

// Every buffer has 4096 bytes.
absl::StatusOr<wire::Range> Resolve(const v1::BufferRange& range, v1::BufferUsage) {
  return wire::Range{BufferId{range.buffer()}, range.offset(), 4096 - range.offset()};
}

// `base`, with `change` merged in.
template <typename Message>
Message Changed(std::string_view base, std::string_view change) {
  Message message;
  for (const std::string_view text : {base, change}) {
    if (!google::protobuf::TextFormat::MergeFromString(text, &message))
      test::Abort(InvalidArgument(text));
  }
  return message;
}

TEST(Layouts, AStridedCopyReachesItsLastRowAndNoFurther) {
  const auto check = [](std::string_view change) {
    constexpr std::string_view kCopy =
        "source { range { buffer: 1 } } target { range { buffer: 2 } } row_bytes: 96 rows: 5";
    return CheckStridedCopy(Changed<v1::StridedCopy>(kCopy, change), Resolve);
  };
  EXPECT_EQ(Must(check("source { row_stride: 1000 }")).source.size, 4096U);
  EXPECT_EQ(Must(check("slices: 2")).target.size, 960U);
  EXPECT_EQ(Must(check("rows: 0")).target.size, 0U);
  EXPECT_TRUE(IsInvalid(check("source { row_stride: 1001 }"), "the source", "4100 bytes", "4096"));
  EXPECT_TRUE(IsInvalid(check("target { row_stride: 95 }"), "the target", "at least 96"));
  EXPECT_TRUE(IsInvalid(check("slices: 2 target { slice_stride: 479 }"), "at least 480"));
  EXPECT_TRUE(IsInvalid(check("slices: 3 target { slice_stride: 0x8000000000000000 }"), "reaches"));
  EXPECT_TRUE(IsInvalid(check("source { row_stride: 0x4000000000000000 }"), "limit"));
  EXPECT_TRUE(IsInvalid(check("row_bytes: 0 slices: 4000000000"), "rows", "limit"));
  EXPECT_TRUE(IsInvalid(check("target { range { buffer: 1 offset: 479 } }"), "overlap"));
}

TEST(Layouts, AProductsMatricesFitTheirRangesAndResultsStayApart) {
  const auto check = [](std::string_view change) {
    constexpr std::string_view kGemm = R"(a { range { buffer: 1 } } b { range { buffer: 1 } }
        c { range { buffer: 2 } } m: 4 n: 8 k: 16 input_format: NUMBER_FORMAT_F16)";
    return CheckGemm(Changed<v1::Gemm>(kGemm, change), Resolve);
  };
  const wire::Gemm batched =
      Must(check("batch: 3 a { transposed: true row_stride: 10 } b { batch_stride: 0 } "
                 "output_format: NUMBER_FORMAT_F32"));
  EXPECT_EQ(batched.a.size, 2U * (2 * 160 + 15 * 10 + 4));
  EXPECT_EQ(batched.b.size, 2U * 16 * 8);
  EXPECT_EQ(batched.c.size, 4U * 3 * 4 * 8);
  EXPECT_EQ(batched.shape.alpha, 1);
  EXPECT_OK(check("batch: 2 c { row_stride: 16 batch_stride: 8 }"));
  EXPECT_TRUE(IsInvalid(check("batch: 3 c { row_stride: 16 batch_stride: 8 }"), "C overlap"));
  EXPECT_TRUE(IsInvalid(check("k: 257"), "B: it reaches over 4112 bytes"));
  EXPECT_TRUE(IsInvalid(check("a { row_stride: 15 }"), "A: ", "at least 16"));
  EXPECT_TRUE(IsInvalid(check("batch: 5 a { batch_stride: 0x4000000000000000 }"), "reaches"));
  EXPECT_TRUE(IsInvalid(check("b { range { offset: 1 } }"), "multiple of 2"));
  EXPECT_TRUE(IsInvalid(check("c { range { buffer: 1 offset: 200 } }"), "overlap"));
  EXPECT_TRUE(IsInvalid(check("c { transposed: true }"), "transposed"));
  EXPECT_TRUE(IsInvalid(check("tf32: true"), "f16"));
  EXPECT_TRUE(
      test::Fails(check("input_format: NUMBER_FORMAT_F64"), v1::ERROR_REASON_UNSUPPORTED, "f64"));
}

TEST(Layouts, ATensorMapIsReversedForTheDriverAndCheckedByItsRules) {
  const auto check = [](std::string_view change) {
    return CheckTensorMap(
        Changed<v1::TensorMap>("range { buffer: 1 } number_format: NUMBER_FORMAT_I32", change),
        Resolve);
  };
  const TensorShape shape = Must(check("shape: [2, 3, 8] box: [1, 2, 4]")).shape;
  EXPECT_THAT(shape.lengths, ::testing::ElementsAre(8, 3, 2, 0, 0));
  EXPECT_THAT(shape.strides, ::testing::ElementsAre(4, 32, 96, 0, 0));
  EXPECT_THAT(shape.box, ::testing::ElementsAre(4, 2, 1, 0, 0));
  for (const auto& [change, message] : {
           std::pair("", "number of axes"),
           {"shape: [1, 1, 1, 1, 1, 4]", "limit is 5"},
           {"shape: [4, 4] box: 4", "box of 2"},
           {"shape: 1025 box: 4", "reaches over 4100"},
           {"shape: [2, 3] box: [1, 4]", "stride, 12 bytes"},
           {"shape: [2, 0x100000000, 0x100000000] box: [1, 1, 4]", "stride"},
           {"shape: 8 box: 260", "limit is 256"},
           {"shape: 8 box: 2", "row, 8 bytes"},
           {"shape: 8 box: 16 swizzle_bytes: 32", "more than its swizzle"},
           {"shape: 8 box: 4 swizzle_bytes: 16", "0, 32, 64, 128"},
           {"shape: 8 box: 4 fill_with_nan: true", "no NaN"},
           {"shape: 8 box: 4 range { offset: 4 }", "multiple of 16"},
       }) {
    EXPECT_TRUE(IsInvalid(check(change), message)) << change;
  }
}

}  // namespace
}  // namespace acceld::core

#include "backends/cuda/tensor_map.h"

#include <bit>

#include "acceld/v1/device.pb.h"
#include "base/status_macros.h"

namespace acceld::backend::cuda {
namespace {

CUtensorMapDataType ElementTypeOf(v1::NumberFormat format) {
  switch (format) {
    case v1::NUMBER_FORMAT_I16:
    case v1::NUMBER_FORMAT_U16:
      return CU_TENSOR_MAP_DATA_TYPE_UINT16;
    case v1::NUMBER_FORMAT_I32:
      return CU_TENSOR_MAP_DATA_TYPE_INT32;
    case v1::NUMBER_FORMAT_U32:
      return CU_TENSOR_MAP_DATA_TYPE_UINT32;
    case v1::NUMBER_FORMAT_I64:
      return CU_TENSOR_MAP_DATA_TYPE_INT64;
    case v1::NUMBER_FORMAT_U64:
      return CU_TENSOR_MAP_DATA_TYPE_UINT64;
    case v1::NUMBER_FORMAT_F16:
      return CU_TENSOR_MAP_DATA_TYPE_FLOAT16;
    case v1::NUMBER_FORMAT_BF16:
      return CU_TENSOR_MAP_DATA_TYPE_BFLOAT16;
    case v1::NUMBER_FORMAT_F32:
      return CU_TENSOR_MAP_DATA_TYPE_FLOAT32;
    case v1::NUMBER_FORMAT_F64:
      return CU_TENSOR_MAP_DATA_TYPE_FLOAT64;
    default:
      return CU_TENSOR_MAP_DATA_TYPE_UINT8;
  }
}

}  // namespace

absl::StatusOr<std::array<char, TensorShape::kBytes>> EncodeTiled(const Api& api, uint64_t address,
                                                                  const TensorShape& shape) {
  // Both enums count the doublings from their least size.
  const auto swizzle = static_cast<CUtensorMapSwizzle>(std::bit_width(shape.swizzle_bytes / 32));
  const auto promotion =
      static_cast<CUtensorMapL2promotion>(std::bit_width(shape.l2_promotion_bytes / 64U));
  const auto fill = shape.fill_with_nan ? CU_TENSOR_MAP_FLOAT_OOB_FILL_NAN_REQUEST_ZERO_FMA
                                        : CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE;
  void* start = reinterpret_cast<void*>(address);  // NOLINT(performance-no-int-to-ptr)
  CUtensorMap map{};
  RETURN_IF_ERROR(
      api.Check(api.cuTensorMapEncodeTiled(&map, ElementTypeOf(shape.format), shape.axes, start,
                                           shape.lengths.data(), &shape.strides[1],
                                           shape.box.data(), shape.steps.data(),
                                           CU_TENSOR_MAP_INTERLEAVE_NONE, swizzle, promotion, fill),
                "cuTensorMapEncodeTiled"));
  return std::bit_cast<std::array<char, TensorShape::kBytes>>(map);
}

}  // namespace acceld::backend::cuda

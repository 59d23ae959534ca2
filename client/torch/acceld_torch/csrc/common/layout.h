// A tensor's type, sizes and strides, without its memory.
#pragma once

#include <ATen/core/Tensor.h>
#include <c10/core/ScalarType.h>
#include <c10/util/DimVector.h>

#include <cstdint>

#include "common/encoding.h"

namespace acceld_torch {

struct Layout {
  static Layout Of(const at::Tensor& tensor) {
    return {tensor.scalar_type(), c10::DimVector(tensor.sizes()), c10::DimVector(tensor.strides())};
  }

  static Layout Read(Reader& in) {
    constexpr size_t kMaxRank = 64;
    Layout layout;
    layout.dtype = static_cast<c10::ScalarType>(
        in.Index(static_cast<size_t>(c10::ScalarType::Undefined), "element type"));
    const uint64_t rank = in.Number();
    TORCH_CHECK_VALUE(rank <= kMaxRank, "a tensor has ", rank, " axes; the limit is ", kMaxRank);
    for (uint64_t axis = 0; axis < rank; ++axis) {
      const uint64_t size = in.Number();
      const uint64_t stride = in.Number();
      TORCH_CHECK_VALUE(size <= INT64_MAX && stride <= INT64_MAX, "a size or stride is negative");
      layout.sizes.push_back(static_cast<int64_t>(size));
      layout.strides.push_back(static_cast<int64_t>(stride));
    }
    return layout;
  }

  static void Write(const at::Tensor& tensor, Writer& out) {
    const c10::IntArrayRef sizes = tensor.sizes();
    const c10::IntArrayRef strides = tensor.strides();
    out.Number(static_cast<uint64_t>(tensor.scalar_type()));
    out.Number(sizes.size());
    for (size_t axis = 0; axis < sizes.size(); ++axis) {
      out.Number(sizes[axis]);
      out.Number(strides[axis]);
    }
  }

  // Whether `tensor` has each element where this has it.
  bool Describes(const at::Tensor& tensor) const {
    if (tensor.scalar_type() != dtype || !tensor.sizes().equals(sizes)) return false;
    for (size_t axis = 0; axis < sizes.size(); ++axis) {
      if (sizes[axis] > 1 && tensor.strides()[axis] != strides[axis]) return tensor.numel() == 0;
    }
    return true;
  }

  c10::ScalarType dtype{};
  c10::DimVector sizes;
  c10::DimVector strides;
};

// Plain, so that making one costs no trip through the dispatcher.
inline at::Tensor MakeTensor(c10::Storage storage, const Layout& layout, int64_t offset) {
  const c10::DispatchKey key =
      c10::computeDispatchKey(layout.dtype, c10::kStrided, storage.device());
  auto tensor = at::detail::make_tensor<c10::TensorImpl>(
      std::move(storage), c10::DispatchKeySet(key), c10::scalarTypeToTypeMeta(layout.dtype));
  tensor.unsafeGetTensorImpl()->set_sizes_and_strides(layout.sizes, layout.strides, offset);
  return tensor;
}

}  // namespace acceld_torch

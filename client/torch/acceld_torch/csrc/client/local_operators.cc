// The operators that the client does itself: making tensors and views, resizing, and copies.
#include <ATen/EmptyTensor.h>
#include <ATen/core/Tensor.h>
#include <ATen/native/Resize.h>
#include <ATen/ops/_efficientzerotensor_native.h>
#include <ATen/ops/_reshape_alias_native.h>
#include <ATen/ops/as_strided_native.h>
#include <ATen/ops/is_set_to_native.h>
#include <ATen/ops/set_native.h>
#include <ATen/ops/unfold_native.h>
#include <ATen/ops/view_as_complex_native.h>
#include <ATen/ops/view_as_real_native.h>
#include <ATen/ops/view_native.h>
#include <c10/util/strides.h>
#include <torch/library.h>

#include <optional>
#include <utility>

#include "client/remote.h"
#include "client/transfers.h"

namespace acceld_torch {
namespace {

using std::optional;

// While it lasts, PyTorch's allocator takes from that device.
class OnDevice {
 public:
  OnDevice(optional<c10::Device> device, optional<c10::Layout> layout, optional<bool> is_pinned)
      : before_(CurrentDevice()) {
    TORCH_CHECK_NOT_IMPLEMENTED(layout.value_or(c10::kStrided) == c10::kStrided,
                                "acceld has only dense tensors");
    TORCH_CHECK(!is_pinned.value_or(false), "Only dense CPU tensors can be pinned");
    if (device && device->has_index()) CurrentDevice() = device->index();
  }
  OnDevice(const OnDevice&) = delete;
  OnDevice& operator=(const OnDevice&) = delete;
  ~OnDevice() { CurrentDevice() = before_; }

 private:
  const c10::DeviceIndex before_;
};

constexpr c10::DispatchKeySet kDenseKeys(c10::DispatchKey::PrivateUse1);

at::Tensor Empty(c10::IntArrayRef sizes, optional<c10::ScalarType> dtype,
                 optional<c10::Layout> layout, optional<c10::Device> device,
                 optional<bool> is_pinned, optional<c10::MemoryFormat> format) {
  const OnDevice guard(device, layout, is_pinned);
  return at::detail::empty_generic(sizes, c10::GetAllocator(kAcceld), kDenseKeys,
                                   c10::dtype_or_default(dtype), format);
}

at::Tensor EmptyStrided(c10::IntArrayRef sizes, c10::IntArrayRef strides,
                        optional<c10::ScalarType> dtype, optional<c10::Layout> layout,
                        optional<c10::Device> device, optional<bool> is_pinned) {
  const OnDevice guard(device, layout, is_pinned);
  return at::detail::empty_strided_generic(sizes, strides, c10::GetAllocator(kAcceld), kDenseKeys,
                                           c10::dtype_or_default(dtype));
}

// It grows the storage if need be.
void SetLayout(const at::Tensor& tensor, c10::IntArrayRef sizes, c10::IntArrayRef strides,
               int64_t offset) {
  at::detail::check_size_nonnegative(sizes);
  const size_t needed = at::detail::computeStorageNbytes(sizes, strides, tensor.itemsize(), offset);
  if (needed > tensor.storage().nbytes()) at::native::resize_bytes_nocuda(tensor.storage(), needed);
  tensor.unsafeGetTensorImpl()->set_sizes_and_strides(sizes, strides, offset);
}

const at::Tensor& Resize(const at::Tensor& tensor, c10::IntArrayRef sizes,
                         optional<c10::MemoryFormat> format) {
  if (tensor.sizes() != sizes)
    SetLayout(tensor, sizes, c10::contiguous_strides(sizes), tensor.storage_offset());
  if (format) {
    TORCH_CHECK(format != c10::MemoryFormat::Preserve, "Unsupported memory format ", *format);
    tensor.unsafeGetTensorImpl()->empty_tensor_restride(*format);
  }
  return tensor;  // NOLINT(bugprone-return-const-ref-from-parameter): the schema asks for it.
}

at::Tensor& SetStorage(at::Tensor& tensor, c10::Storage storage, int64_t offset,
                       c10::IntArrayRef sizes, c10::IntArrayRef strides) {
  at::native::checkSetStorage(tensor, std::move(storage), offset, sizes, strides);
  const auto dense = c10::contiguous_strides(sizes);
  SetLayout(tensor, sizes, strides.data() != nullptr ? strides : c10::IntArrayRef(dense), offset);
  return tensor;
}

at::Tensor& SetWholeStorage(at::Tensor& tensor, c10::Storage storage) {
  const auto size = static_cast<int64_t>(storage.nbytes() / tensor.itemsize());
  return SetStorage(tensor, std::move(storage), 0, {size}, {1});
}

at::Tensor& SetTensor(at::Tensor& tensor, const at::Tensor& source) {
  if (tensor.is_same(source)) return tensor;
  return SetStorage(tensor, source.storage(), source.storage_offset(), source.sizes(),
                    source.strides());
}

at::Tensor& SetEmpty(at::Tensor& tensor) {
  return SetWholeStorage(tensor, Remote::Of(tensor.device()).EmptyBytes(0).storage());
}

at::Tensor& CopyInPlace(at::Tensor& target, const at::Tensor& source, bool /*non_blocking*/) {
  Copy(target, source);
  return target;
}

// All streams of a device are one.
void RecordStream(at::Tensor& /*tensor*/, c10::Stream /*stream*/) {}

// With it, Module.to keeps each parameter's identity, so tied weights stay tied.
bool CanShareMetadata(const at::Tensor& a, const at::Tensor& b) {
  const auto is_plain = [](const at::Tensor& tensor) {
    return tensor.layout() == c10::kStrided && !tensor.is_nested() && !tensor.is_quantized() &&
           (tensor.is_cpu() || tensor.is_cuda() || tensor.is_privateuseone());
  };
  return is_plain(a) && is_plain(b);
}

// This keeps TransformerEncoder from making a nested tensor.
bool IsMaskLeftAligned(const at::Tensor& /*values*/, const at::Tensor& /*mask*/) { return false; }

}  // namespace

TORCH_LIBRARY_IMPL(aten, PrivateUse1, library) {
  library.impl("empty.memory_format", TORCH_FN(Empty));
  library.impl("empty_strided", TORCH_FN(EmptyStrided));
  library.impl("_efficientzerotensor", TORCH_FN(at::native::_efficientzerotensor));
  library.impl("as_strided", TORCH_FN(at::native::as_strided_tensorimpl));
  library.impl("view", TORCH_FN(at::native::view));
  library.impl("_reshape_alias", TORCH_FN(at::native::_reshape_alias));
  library.impl("unfold", TORCH_FN(at::native::unfold));
  library.impl("view_as_real", TORCH_FN(at::native::view_as_real));
  library.impl("view_as_complex", TORCH_FN(at::native::view_as_complex));
  library.impl("resize_", TORCH_FN(Resize));
  library.impl("set_", TORCH_FN(SetEmpty));
  library.impl("set_.source_Tensor", TORCH_FN(SetTensor));
  library.impl("set_.source_Storage", TORCH_FN(SetWholeStorage));
  library.impl("set_.source_Storage_storage_offset", TORCH_FN(SetStorage));
  library.impl("is_set_to", TORCH_FN(at::native::is_set_to));
  library.impl("copy_", TORCH_FN(CopyInPlace));
  library.impl("_local_scalar_dense", TORCH_FN(ReadScalar));
  library.impl("record_stream", TORCH_FN(RecordStream));
  library.impl("_has_compatible_shallow_copy_type", TORCH_FN(CanShareMetadata));
  library.impl("_nested_tensor_from_mask_left_aligned", TORCH_FN(IsMaskLeftAligned));
}

}  // namespace acceld_torch

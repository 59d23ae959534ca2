#include "worker/decoder.h"

#include <ATen/EmptyTensor.h>
#include <ATen/ScalarOps.h>
#include <ATen/core/function_schema.h>

#include <bit>
#include <cstring>
#include <string>

#include "common/layout.h"

namespace acceld_torch::worker {
namespace {

const c10::Type* WithoutOptional(const c10::Type* type) {
  const auto* optional = type != nullptr ? type->castRaw<c10::OptionalType>() : nullptr;
  return optional != nullptr ? optional->getElementType().get() : type;
}

// An operator may take a number where its schema has a tensor, or an integer for a real number.
c10::IValue Coerced(c10::IValue value, const c10::Type* type) {
  if (type == nullptr || !value.isScalar()) return value;
  if (type->kind() == c10::TypeKind::FloatType) return value.toScalar().toDouble();
  if (type->kind() != c10::TypeKind::TensorType) return value;
  return at::native::wrapped_scalar_tensor(value.toScalar());
}

}  // namespace

c10::IValue Decoder::Value(Reader& in, const c10::Type* type) {
  type = WithoutOptional(type);
  const auto tag = in.Fixed<Tag>();
  return tag == Tag::kList ? List(in, type) : Coerced(Plain(in, tag), type);
}

c10::IValue Decoder::Plain(Reader& in, Tag tag) {
  switch (tag) {
    case Tag::kNone:
      return {};
    case Tag::kFalse:
    case Tag::kTrue:
      return tag == Tag::kTrue;
    case Tag::kInteger:
      return in.Signed();
    case Tag::kUnsigned:
      return c10::Scalar(in.Number());
    case Tag::kReal:
      return in.Fixed<double>();
    case Tag::kComplex:
      return in.Fixed<c10::complex<double>>();
    case Tag::kText:
      return std::string(in.Text());
    case Tag::kOwnDevice:
      return accelerator_.device();
    case Tag::kCpuDevice:
      return c10::Device(c10::kCPU);
    case Tag::kTensor:
      return tensors_.emplace_back(DeviceTensor(in));
    case Tag::kSameTensor:
      return tensors_[in.Index(tensors_.size(), "tensor")];
    case Tag::kUndefinedTensor:
      return at::Tensor();
    case Tag::kHostTensor:
      return HostTensor(in);
    case Tag::kSlot:
      TORCH_CHECK_VALUE(slots_ != nullptr, "only a graph has slots");
      return (*slots_)[in.Index(slots_->size(), "slot")];
    default:
      TORCH_CHECK_VALUE(false, "there is no value of kind ", static_cast<int>(tag));
  }
}

// The schema bounds how deep lists nest.
c10::IValue Decoder::List(Reader& in, const c10::Type* type) {
  const auto* list_type = type != nullptr ? type->castRaw<c10::ListType>() : nullptr;
  TORCH_CHECK_TYPE(list_type != nullptr, "an argument that is no list was given one");
  c10::impl::GenericList list(list_type->getElementType());
  const size_t count = in.Count();
  list.reserve(count);
  for (size_t i = 0; i < count; ++i) list.push_back(Value(in, list_type->getElementType().get()));
  return list;
}

torch::jit::Stack Decoder::Arguments(Reader& in, const c10::FunctionSchema& schema) {
  torch::jit::Stack stack;
  stack.reserve(schema.arguments().size());
  for (const c10::Argument& argument : schema.arguments())
    stack.push_back(Value(in, argument.type().get()));
  return stack;
}

at::Tensor Decoder::Place(Reader& in) {
  const auto tag = in.Fixed<Tag>();
  TORCH_CHECK_TYPE(tag == Tag::kTensor || tag == Tag::kSameTensor || tag == Tag::kUndefinedTensor,
                   "the place for a result is not on the device");
  return Plain(in, tag).toTensor();
}

at::Tensor Decoder::Bytes(Reader& in) {
  at::Tensor bytes = Place(in);
  TORCH_CHECK_TYPE(bytes.defined() && bytes.scalar_type() == c10::kByte && bytes.dim() == 1 &&
                       bytes.is_contiguous(),
                   "a tensor of bytes was expected");
  return bytes;
}

uint64_t Decoder::BufferOf(const at::Tensor& tensor) const {
  const auto found = storages_.find(std::bit_cast<uint64_t>(tensor.storage().data()));
  return found != storages_.end() ? found->second.buffer : 0;
}

at::Tensor Decoder::DeviceTensor(Reader& in) {
  const acceld::torch_interface::Buffer& buffer = buffers_[in.Index(buffers_.size(), "buffer")];
  const uint64_t start = in.Number();
  const uint64_t size = in.Number();
  const uint64_t offset = in.Number();
  const auto flags = in.Fixed<uint8_t>();
  const Layout layout = Layout::Read(in);
  const size_t element = c10::elementSize(layout.dtype);
  TORCH_CHECK_VALUE(start <= buffer.size && size <= buffer.size - start, "a storage of ", size,
                    " bytes at ", start, " is outside buffer ", buffer.id, " (", buffer.size,
                    " bytes)");
  TORCH_CHECK_VALUE(!c10::isQIntType(layout.dtype) && (buffer.address + start) % element == 0,
                    "a storage at ", start, " cannot hold elements of ", layout.dtype);
  TORCH_CHECK_VALUE(
      offset <= INT64_MAX &&
          at::detail::computeStorageNbytes(layout.sizes, layout.strides, element, offset) <= size,
      "a tensor of sizes ", c10::IntArrayRef(layout.sizes), " and strides ",
      c10::IntArrayRef(layout.strides), " at ", offset, " is outside its storage of ", size,
      " bytes");

  const uint64_t address = size == 0 ? 0 : buffer.address + start;
  Known& known = storages_[address];
  // An operator may resize an argument. That moves it to the workspace, and harms no neighbour.
  if (!known.storage || size == 0 || known.storage.nbytes() != size) {
    known = {c10::Storage({}, size, {std::bit_cast<void*>(address), accelerator_.device()},
                          accelerator_.allocator(), /*resizable=*/true),
             buffer.id};
  }
  at::Tensor tensor = MakeTensor(known.storage, layout, static_cast<int64_t>(offset));
  if ((flags & kConjugate) != 0) tensor._set_conj(true);
  if ((flags & kNegative) != 0) tensor._set_neg(true);
  return tensor;
}

at::Tensor Decoder::HostTensor(Reader& in) {
  const Layout layout = Layout::Read(in);
  const std::string_view bytes = in.Text();
  TORCH_CHECK_VALUE(
      !c10::isQIntType(layout.dtype) &&
          at::detail::computeStorageNbytes(layout.sizes, layout.strides,
                                           c10::elementSize(layout.dtype)) == bytes.size(),
      "a tensor of sizes ", c10::IntArrayRef(layout.sizes), " came with ", bytes.size(), " bytes");
  at::Tensor tensor = at::detail::empty_strided_cpu(layout.sizes, layout.strides, layout.dtype);
  if (!bytes.empty()) std::memcpy(tensor.mutable_data_ptr(), bytes.data(), bytes.size());
  return tensor;
}

}  // namespace acceld_torch::worker

#include "client/batch.h"

#include <algorithm>

#include "client/memory.h"
#include "common/layout.h"

namespace acceld_torch {
namespace {

// These fields have a length.
constexpr uint64_t kTorchField = 19 << 3 | 2;
constexpr uint64_t kCallsField = 2 << 3 | 2;

void WriteNumber(const c10::Scalar& number, Writer& out) {
  if (number.isBoolean()) return out.Put(number.toBool() ? Tag::kTrue : Tag::kFalse);
  if (number.isFloatingPoint()) {
    out.Put(Tag::kReal);
    out.Fixed(number.toDouble());
  } else if (number.isComplex()) {
    out.Put(Tag::kComplex);
    out.Fixed(number.toComplexDouble());
  } else if (number.type() == c10::kUInt64) {
    out.Put(Tag::kUnsigned);
    out.Number(number.toUInt64());
  } else {
    out.Put(Tag::kInteger);
    out.Signed(number.toLong());
  }
}

// A Python number that PyTorch has made a tensor of, which has a lower rank in type promotion.
c10::Scalar WrappedNumber(const at::Tensor& tensor) {
  if (tensor.scalar_type() == c10::kDouble) return *tensor.const_data_ptr<double>();
  if (tensor.scalar_type() == c10::kLong) return *tensor.const_data_ptr<int64_t>();
  return tensor.item();
}

}  // namespace

bool WriteConstant(const c10::IValue& value, Writer& out) {
  if (value.isNone() || value.isGenerator()) {
    out.Put(Tag::kNone);
  } else if (value.isScalar()) {
    WriteNumber(value.toScalar(), out);
  } else if (value.isString()) {
    out.Put(Tag::kText);
    out.Text(value.toStringView());
  } else if (value.isDevice()) {
    out.Put(value.toDevice().is_cpu() ? Tag::kCpuDevice : Tag::kOwnDevice);
  } else {
    return false;
  }
  return true;
}

Batch::Mark Batch::BeginRecord(Record kind, uint64_t call_number) {
  call_number_ = call_number;
  const Mark mark{size(), operators_.size()};
  if (mark.bytes == 0) out_.Fixed(kEncodingVersion);
  // Clearing takes as long as the table once was.
  if (tensors_.bucket_count() > 64) tensors_ = {};
  tensors_.clear();
  out_.Put(kind);
  return mark;
}

void Batch::Undo(Mark mark) {
  out_.bytes().resize(mark.bytes);
  operators_.resize(mark.operators);
}

void Batch::WriteOperator(const Operator& op, bool keeps) {
  const auto known = std::ranges::find(operators_, &op);
  if (known != operators_.end()) return out_.Number(known - operators_.begin() + 1);
  out_.Number(0);
  out_.Text(op.name);
  out_.Fixed(op.schema_hash);
  if (keeps) operators_.push_back(&op);
}

void Batch::WriteValue(const c10::IValue& value, bool takes_host_tensors) {
  if (value.isTensor()) return WriteTensor(value.toTensor(), takes_host_tensors);
  if (WriteConstant(value, out_)) return;
  TORCH_CHECK_NOT_IMPLEMENTED(value.isList(), "acceld cannot send a ", value.tagKind());
  out_.Put(Tag::kList);
  out_.Number(value.toListRef().size());
  for (const c10::IValue& element : value.toListRef()) WriteValue(element, takes_host_tensors);
}

void Batch::WriteTensor(const at::Tensor& tensor, bool takes_host_tensors) {
  if (!tensor.defined()) return out_.Put(Tag::kUndefinedTensor);
  TORCH_CHECK_NOT_IMPLEMENTED(tensor.layout() == c10::kStrided && !tensor.is_nested(),
                              "acceld has only dense tensors");
  if (tensor.device() == device_) return WriteDeviceTensor(tensor);
  TORCH_CHECK(tensor.is_cpu() && (takes_host_tensors || tensor.dim() == 0),
              "Expected all tensors to be on the same device, but found at least two devices, ",
              device_, " and ", tensor.device(), "!");
  if (tensor.unsafeGetTensorImpl()->is_wrapped_number())
    return WriteNumber(WrappedNumber(tensor), out_);
  WriteHostTensor(tensor);
}

void Batch::WriteDeviceTensor(const at::Tensor& tensor) {
  const auto [known, is_new] = tensors_.emplace(tensor.unsafeGetTensorImpl(), tensors_.size());
  if (!is_new) {
    out_.Put(Tag::kSameTensor);
    return out_.Number(known->second);
  }
  out_.Put(Tag::kTensor);
  if (const Block* block = BlockOf(tensor)) {
    failures_.Check(*block);
    BufferNote& buffer = block->segment->note;
    if (buffer.batch != number_) {
      buffer.batch = number_;
      buffer.index = ++buffer_count_;
      buffers_ += buffer.field;
    }
    out_.Number(buffer.index);
    out_.Number(StartOf(tensor, *block));
    out_.Number(tensor.storage().nbytes());
  } else {
    out_.bytes().append(3, '\0');
  }
  out_.Number(tensor.storage_offset());
  out_.Fixed<uint8_t>((tensor.is_conj() ? kConjugate : 0) | (tensor.is_neg() ? kNegative : 0));
  Layout::Write(tensor, out_);
}

void Batch::NoteWritten(const at::Tensor& tensor) const {
  if (!tensor.defined()) return;
  // The worker would write its own copy.
  TORCH_CHECK(tensor.device() == device_, "Expected all tensors to be on the same device, but the ",
              "one to write is on ", tensor.device(), ", and others are on ", device_);
  if (Block* block = BlockOf(tensor)) Failures::NoteWritten(*block, call_number_);
}

void Batch::WriteHostTensor(const at::Tensor& tensor) {
  const at::Tensor dense = tensor.resolve_conj().resolve_neg().contiguous();
  out_.Put(Tag::kHostTensor);
  Layout::Write(dense, out_);
  out_.Text({static_cast<const char*>(dense.const_data_ptr()), dense.nbytes()});
}

std::string Batch::Seal(std::string_view prefix, std::string_view first_buffer) {
  Writer calls_header;
  calls_header.Number(kCallsField);
  calls_header.Number(size());
  const size_t length =
      first_buffer.size() + buffers_.size() + calls_header.bytes().size() + size();
  Writer request;
  request.bytes().reserve(prefix.size() + 16 + length);
  request.bytes() += prefix;
  request.Number(kTorchField);
  request.Number(length);
  request.bytes().append(first_buffer).append(buffers_);
  request.bytes().append(calls_header.bytes()).append(out_.bytes());
  Clear();
  return std::move(request.bytes());
}

void Batch::Clear() {
  ++number_;
  records_ = buffer_count_ = 0;
  out_.bytes().clear();
  buffers_.clear();
  operators_.clear();
  kept_.clear();
}

}  // namespace acceld_torch

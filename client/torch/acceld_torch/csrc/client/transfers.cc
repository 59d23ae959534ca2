#include "client/transfers.h"

#include <ATen/EmptyTensor.h>
#include <ATen/ExpandUtils.h>
#include <ATen/MemoryOverlap.h>
#include <ATen/ops/empty_like.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <deque>
#include <mutex>
#include <utility>

#include "client/calls.h"
#include "client/memory.h"
#include "client/operators.h"
#include "common/layout.h"

namespace acceld_torch {
namespace {

// Up to here an upload travels with the calls, in pieces, and so takes no round trip.
constexpr int64_t kMaxInlineBytes = int64_t{2} << 20;
constexpr int64_t kInlinePieceBytes = int64_t{512} << 10;
constexpr int64_t kMaxStagedBytes = int64_t{512} << 20;

// A transfer waits for the work that uses its buffer. So while the device is busy, uploads take
// turns with two buffers of their own, and overlap with that work.
class Staging {
 public:
  static Staging& Of(const Remote& remote) {
    static auto& all = *new std::array<Staging, kMaxDevices>;
    return all[remote.device().index()];
  }

  // Undefined if there is no memory for it.
  at::Tensor Take(Remote& remote, int64_t size) {
    at::Tensor oldest;
    if (const std::lock_guard lock(mutex_); buffers_.size() >= 2) {
      oldest = std::move(buffers_.front());
      buffers_.pop_front();
    }
    if (oldest.defined() && oldest.numel() >= size && remote.HasValues(oldest)) return oldest;
    try {
      return MakeTensor(c10::Storage({}, size, remote.Allocate(size, /*alone=*/true)),
                        {c10::kByte, {size}, {1}}, 0);
    } catch (const c10::OutOfMemoryError&) {
      return {};
    }
  }
  void Give(at::Tensor buffer) {
    const std::lock_guard lock(mutex_);
    buffers_.push_back(std::move(buffer));
  }
  void Clear() {
    const std::lock_guard lock(mutex_);
    buffers_.clear();
  }

 private:
  std::mutex mutex_;
  std::deque<at::Tensor> buffers_;
};

// Whether its elements are a run of bytes, in some order.
bool IsPlain(const at::Tensor& tensor) {
  return tensor.is_non_overlapping_and_dense() && !tensor.is_conj() && !tensor.is_neg() &&
         !tensor._is_zerotensor();
}

bool AreAlike(const at::Tensor& a, const at::Tensor& b) {
  return IsPlain(a) && IsPlain(b) && Layout::Of(a).Describes(b);
}

// A plain tensor with the type and sizes of `model`, and as far as possible its order of axes.
at::Tensor EmptyLike(const at::Tensor& model, c10::Device device) {
  Layout layout = Layout::Of(model);
  if (!model.is_non_overlapping_and_dense())
    layout.strides = c10::DimVector(at::infer_dense_strides(model.sizes(), model.strides()));
  if (!device.is_cpu()) return Remote::Of(device).Empty(layout);
  return at::detail::empty_strided_cpu(layout.sizes, layout.strides, layout.dtype);
}

// `size` bytes of a plain tensor.
at::Tensor BytesOf(const at::Tensor& tensor, int64_t start, int64_t size) {
  return MakeTensor(tensor.storage(), {c10::kByte, {size}, {1}},
                    tensor.storage_offset() * tensor.itemsize() + start);
}

HostBytes HostBytesOf(const at::Tensor& tensor) {
  return {tensor.storage(), const_cast<void*>(tensor.const_data_ptr()), tensor.nbytes()};
}

// The target is on the device, and the source there too or small.
void QueueCopy(const at::Tensor& target, const at::Tensor& source) {
  static const Operator& copy = Operator::Named("aten::copy_");
  const std::array<c10::IValue, 3> arguments = {target, source, /*non_blocking=*/true};
  Call{Remote::Of(target.device()), copy, arguments}.Queue({});
}

// In each of the next three, the two tensors are alike.

void Upload(const at::Tensor& target, const at::Tensor& source) {
  Remote& remote = Remote::Of(target.device());
  const auto size = static_cast<int64_t>(target.nbytes());
  if (size <= kMaxInlineBytes) {
    for (int64_t start = 0; start < size; start += kInlinePieceBytes) {
      const int64_t length = std::min(kInlinePieceBytes, size - start);
      QueueCopy(BytesOf(target, start, length), BytesOf(source, start, length));
    }
    return;
  }
  remote.CheckValues(target);
  at::Tensor staged;
  if (size <= kMaxStagedBytes && !remote.Flushed().IsIdle())
    staged = Staging::Of(remote).Take(remote, size);
  if (!staged.defined()) return remote.Flushed().Write(HostBytesOf(source), RangeOf(target));
  remote.Flushed().Write(HostBytesOf(source), RangeOf(BytesOf(staged, 0, size)));
  QueueCopy(BytesOf(target, 0, size), BytesOf(staged, 0, size));
  Staging::Of(remote).Give(std::move(staged));
}

void Download(const at::Tensor& target, const at::Tensor& source) {
  Remote& remote = Remote::Of(source.device());
  remote.CheckValues(source);
  remote.Flushed().Read(RangeOf(source), HostBytesOf(target));
  // Another thread may have been told of the failure meanwhile.
  remote.CheckValues(source);
}

void CopyBetweenDevices(const at::Tensor& target, const at::Tensor& source) {
  Remote& from = Remote::Of(source.device());
  Remote& to = Remote::Of(target.device());
  from.Flushed().Synchronize();
  from.CheckValues(source);
  to.CheckValues(target);
  to.Flushed().CopyFrom(from.link(), RangeOf(source), RangeOf(target));
}

}  // namespace

void Copy(const at::Tensor& target, const at::Tensor& source) {
  if (target.sizes() != source.sizes()) at::expand_inplace(target, source);
  if (target.numel() == 0 || target.is_same(source) || target.is_meta()) return;
  TORCH_CHECK_NOT_IMPLEMENTED(!source.is_meta(), "Cannot copy out of meta tensor; no data!");
  at::assert_no_internal_overlap(target);
  if (source._is_zerotensor()) return void(target.zero_());
  if (source.is_complex() && !target.is_complex() && target.scalar_type() != c10::kBool)
    TORCH_WARN_ONCE("Casting complex values to real discards the imaginary part");
  if (target.device() == source.device()) {
    at::assert_no_partial_overlap(target, source);
    return QueueCopy(target, source);
  }
  // Each device does its own part, so only the source's own bytes cross, once.
  const auto is_end = [](const at::Tensor& end) { return end.is_cpu() || end.is_privateuseone(); };
  if (!is_end(source) || !is_end(target)) return void(target.copy_(source.cpu()));
  if (!IsPlain(source)) return Copy(target, EmptyLike(source, source.device()).copy_(source));
  if (!AreAlike(target, source)) {
    const at::Tensor near = EmptyLike(source, target.device());
    Copy(near, source);
    return void(target.copy_(near));
  }
  if (source.is_cpu()) return Upload(target, source);
  return target.is_cpu() ? Download(target, source) : CopyBetweenDevices(target, source);
}

c10::Scalar ReadScalar(const at::Tensor& tensor) {
  TORCH_CHECK(tensor.numel() > 0, "an empty tensor has no value");
  const Layout one{tensor.scalar_type(), {}, {}};
  const at::Tensor here = at::detail::empty_strided_cpu({}, {}, one.dtype);
  Download(here, MakeTensor(tensor.storage(), one, tensor.storage_offset()));
  return here.item();
}

at::Tensor UploadBytes(Remote& remote, std::string_view bytes, int64_t capacity) {
  const auto size = static_cast<int64_t>(bytes.size());
  const at::Tensor here = at::detail::empty_cpu({size}, c10::kByte);
  std::memcpy(here.mutable_data_ptr(), bytes.data(), bytes.size());
  at::Tensor there = remote.EmptyBytes(std::max(size, capacity));
  Upload(BytesOf(there, 0, size), here);
  return there;
}

std::string ReadWithLength(const at::Tensor& bytes, uint64_t& length) {
  const at::Tensor here = at::detail::empty_cpu({bytes.numel()}, c10::kByte);
  Download(here, bytes);
  Reader in({static_cast<const char*>(here.const_data_ptr()), here.nbytes()});
  length = in.Fixed<uint64_t>();
  return std::string(in.rest().substr(0, length));
}

void ForgetStaging(Remote& remote) { Staging::Of(remote).Clear(); }

}  // namespace acceld_torch

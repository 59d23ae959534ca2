// Makes libtorch's values of a batch's bytes, which it does not trust: every tensor lies within one
// of the batch's buffers. For the worker's main thread.
#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/core/ivalue.h>
#include <ATen/core/stack.h>
#include <c10/util/flat_hash_map.h>

#include <cstdint>
#include <span>
#include <vector>

#include "common/encoding.h"
#include "worker/accelerator.h"
#include "worker/interface.h"

namespace acceld_torch::worker {

class Decoder {
 public:
  Decoder(const Accelerator& accelerator, std::span<const acceld::torch_interface::Buffer> buffers)
      : accelerator_(accelerator), buffers_(buffers) {}

  // Forgets the tensors of the last record.
  void BeginRecord() {
    tensors_.clear();
    if (!storages_.empty()) storages_.clear();
  }
  // What Tag::kSlot refers to, or null.
  void UseSlots(const std::vector<c10::IValue>* slots) { slots_ = slots; }

  // `type` is that of the operator's argument, or null for a tensor or a number.
  c10::IValue Value(Reader& in, const c10::Type* type);
  torch::jit::Stack Arguments(Reader& in, const c10::FunctionSchema& schema);
  // One on the device, or an undefined one.
  at::Tensor Place(Reader& in);
  // A dense one of bytes on the device.
  at::Tensor Bytes(Reader& in);

  // The id of the buffer that it is in, or 0.
  uint64_t BufferOf(const at::Tensor& tensor) const;

 private:
  c10::IValue Plain(Reader& in, Tag tag);
  c10::IValue List(Reader& in, const c10::Type* type);
  at::Tensor DeviceTensor(Reader& in);
  static at::Tensor HostTensor(Reader& in);

  struct Known {
    c10::Storage storage;
    uint64_t buffer;
  };

  const Accelerator& accelerator_;
  const std::span<const acceld::torch_interface::Buffer> buffers_;
  const std::vector<c10::IValue>* slots_ = nullptr;
  std::vector<at::Tensor> tensors_;
  // By their addresses, so that an operator can tell when two of its tensors overlap.
  ska::flat_hash_map<uint64_t, Known> storages_;
};

}  // namespace acceld_torch::worker

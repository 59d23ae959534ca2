// The calls that will be one TorchCalls. Its Remote's lock guards it.
#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/core/ivalue.h>
#include <c10/util/flat_hash_map.h>

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "client/failures.h"
#include "client/operators.h"
#include "common/encoding.h"

namespace acceld_torch {

// Numbers are written in one way, whether they are sent or are part of a key. False for anything
// but a number, a text or None.
bool WriteConstant(const c10::IValue& value, Writer& out);

class Batch {
 public:
  // Where it was before a record.
  struct Mark {
    size_t bytes;
    size_t operators;
  };

  Batch(c10::Device device, const Failures& failures) : device_(device), failures_(failures) {}

  size_t records() const { return records_; }
  size_t size() { return out_.bytes().size(); }
  uint64_t number() const { return number_; }
  Writer& out() { return out_; }

  Mark BeginRecord(Record kind, uint64_t call_number);
  void EndRecord() { ++records_; }
  // Takes back a record that could not be written.
  void Undo(Mark mark);

  // With `keeps`, later records of the batch name it by a number.
  void WriteOperator(const Operator& op, bool keeps);
  // They throw for a tensor of another device, or one that has no values. The CPU's are written
  // with their bytes if they have no axes, or with `takes_host_tensors`.
  void WriteValue(const c10::IValue& value, bool takes_host_tensors = false);
  void WriteTensor(const at::Tensor& tensor, bool takes_host_tensors = false);
  // For a tensor of the record that the call writes.
  void NoteWritten(const at::Tensor& tensor) const;
  // The tensor's memory is not reused within the batch.
  void Keep(const at::Tensor& tensor) { kept_.push_back(tensor); }

  // Returns a SubmitRequest, and begins the next batch. `prefix` has the request's other fields,
  // and `first_buffer` the field for a buffer that every batch names.
  std::string Seal(std::string_view prefix, std::string_view first_buffer);
  void Clear();

 private:
  void WriteDeviceTensor(const at::Tensor& tensor);
  void WriteHostTensor(const at::Tensor& tensor);

  const c10::Device device_;
  const Failures& failures_;
  uint64_t number_ = 1;
  size_t records_ = 0;
  uint64_t call_number_ = 0;
  Writer out_;
  std::string buffers_;
  uint64_t buffer_count_ = 0;
  std::vector<const Operator*> operators_;
  // Those of the record, by which an operator can tell that two arguments are one.
  ska::flat_hash_map<const c10::TensorImpl*, size_t> tensors_;
  std::vector<at::Tensor> kept_;
};

}  // namespace acceld_torch

#include "client/calls.h"

#include <c10/util/Exception.h>

#include <cstring>
#include <string_view>

#include "client/batch.h"
#include "client/transfers.h"
#include "common/encoding.h"
#include "common/schemas.h"

namespace acceld_torch {
namespace {

constexpr int64_t kReplyBytes = 2048;

uint8_t FlagsOf(const Call& call) {
  uint8_t flags = call.random != nullptr ? kRandom : 0;
  if (call.differentiation == nullptr) return flags;
  flags |= kDifferentiated;
  return call.differentiation->result_gradients ? flags | kGradients | kKeepsState : flags;
}

void WriteArguments(const Call& call, Batch& batch) {
  for (size_t index = 0; index < call.arguments.size(); ++index)
    batch.WriteValue(call.arguments[index], call.op.takes_host_tensors[index]);
  for (const size_t index : call.op.mutables)
    ForEachTensor(call.arguments[index], [&](const at::Tensor& each) { batch.NoteWritten(each); });
}

void WriteBody(const Call& call, c10::ArrayRef<at::Tensor> places, bool replies, Batch& batch) {
  batch.WriteOperator(call.op, /*keeps=*/!replies);
  if (call.random != nullptr) call.random->Write(batch);
  try {
    WriteArguments(call, batch);
  } catch (c10::Error& error) {
    error.add_context("in " + call.op.name);
    throw;
  }
  if (call.differentiation != nullptr) {
    batch.out().Text(call.differentiation->requires_grad);
    if (const auto& gradients = call.differentiation->result_gradients) {
      batch.out().Number(gradients->size());
      for (const at::Tensor& gradient : *gradients) batch.WriteTensor(gradient);
    }
  }
  batch.out().Number(places.size());
  for (const at::Tensor& place : places) {
    batch.WriteTensor(place);
    batch.NoteWritten(place);
  }
}

[[noreturn]] void Raise(std::string_view kind, std::string message) {
  // The worker's text may have been cut in the middle of a character.
  std::erase_if(message, [](char byte) { return static_cast<uint8_t>(byte) >= 128; });
  TORCH_CHECK_WITH(OutOfMemoryError, kind != "OutOfMemoryError", message);
  TORCH_CHECK_INDEX(kind != "IndexError", message);
  TORCH_CHECK_VALUE(kind != "ValueError", message);
  TORCH_CHECK_TYPE(kind != "TypeError", message);
  TORCH_CHECK_NOT_IMPLEMENTED(kind != "NotImplementedError", message);
  TORCH_CHECK_LINALG(kind != "LinAlgError", message);
  TORCH_CHECK(false, message);
}

std::string Ask(const Call& call, c10::ArrayRef<at::Tensor> places, uint8_t flags) {
  bool has_emptied_cache = false;
  for (int64_t capacity = kReplyBytes;;) {
    const at::Tensor target = call.remote.EmptyBytes(capacity);
    const auto write = [&](Batch& batch) {
      batch.out().Fixed<uint8_t>(FlagsOf(call) | kReplies | flags);
      batch.WriteTensor(target);
      batch.out().Fixed<uint32_t>(0);
      const size_t start = batch.size();
      WriteBody(call, places, /*replies=*/true, batch);
      const auto length = static_cast<uint32_t>(batch.size() - start);
      std::memcpy(&batch.out().bytes()[start - sizeof(length)], &length, sizeof(length));
    };
    call.remote.Add(Record::kCall, write, /*is_awaited=*/true);
    uint64_t length = 0;
    const std::string reply = ReadWithLength(target, length);
    // Only a dry run's can be that long.
    if (length > reply.size()) {
      capacity = static_cast<int64_t>(length + sizeof(length));
      continue;
    }
    Reader in(reply);
    if (in.Fixed<Outcome>() == Outcome::kDone) return std::string(in.rest());
    const std::string_view kind = in.Text();
    // One that works in place may have done a part of its work.
    const bool can_repeat = (flags & kDryRun) != 0 || call.op.decides_sizes;
    if (kind != "OutOfMemoryError" || !can_repeat || std::exchange(has_emptied_cache, true))
      Raise(kind, std::string(in.Text()));
    call.remote.EmptyCache();
  }
}

}  // namespace

void Call::Queue(c10::ArrayRef<at::Tensor> places) const {
  remote.Add(Record::kCall, [&](Batch& batch) {
    batch.out().Fixed(FlagsOf(*this));
    WriteBody(*this, places, /*replies=*/false, batch);
  });
}

void Call::Run(c10::ArrayRef<at::Tensor> places) const { Ask(*this, places, 0); }

std::string Call::DryRun() const { return Ask(*this, {}, kDryRun); }

}  // namespace acceld_torch

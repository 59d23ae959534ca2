#include "worker/caller.h"

#include <ATen/ops/empty_like.h>
#include <ATen/ops/empty_strided.h>
#include <ATen/ops/zeros_like.h>
#include <c10/core/AutogradState.h>
#include <c10/core/GradMode.h>
#include <c10/core/impl/LocalDispatchKeySet.h>
#include <c10/util/ScopeExit.h>
#include <c10/util/hash.h>
#include <torch/csrc/autograd/autograd.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <utility>

#include "common/layout.h"
#include "common/schemas.h"

namespace acceld_torch::worker {
namespace {

// A tensor that the operator may write, as it was given.
struct Mutated {
  at::Tensor tensor;
  const void* memory;
  size_t storage_bytes;
  int64_t offset;
  Layout layout;
};

c10::SmallVector<Mutated, 1> NoteMutated(const Call& call) {
  c10::SmallVector<Mutated, 1> all;
  for (const size_t index : call.op.mutables) {
    ForEachTensor(call.stack[index], [&](const at::Tensor& tensor) {
      if (!tensor.defined()) return;
      all.push_back({tensor, tensor.storage().data(), tensor.storage().nbytes(),
                     tensor.storage_offset(), Layout::Of(tensor)});
    });
  }
  return all;
}

// The client's tensor still has its old place and strides, whatever the operator made of its own.
void PutBack(const Mutated& given) {
  const at::Tensor& tensor = given.tensor;
  TORCH_CHECK(tensor.sizes().equals(given.layout.sizes), "it resized an argument from ",
              c10::IntArrayRef(given.layout.sizes), " to ", tensor.sizes());
  if (tensor.storage().data() == given.memory && tensor.storage_offset() == given.offset &&
      given.layout.Describes(tensor)) {
    return;
  }
  c10::Storage storage({}, given.storage_bytes, {const_cast<void*>(given.memory), tensor.device()});
  MakeTensor(std::move(storage), given.layout, given.offset).copy_(tensor.clone());
}

std::vector<at::Tensor> NewTensors(const Call& call) {
  std::vector<at::Tensor> tensors;
  const auto& returns = call.op.handle.schema().returns();
  for (size_t index = 0; index < returns.size(); ++index) {
    const c10::AliasInfo* alias = returns[index].alias_info();
    if (alias != nullptr && alias->isWrite()) continue;
    ForEachTensor(call.stack[index], [&](const at::Tensor& each) { tensors.push_back(each); });
  }
  return tensors;
}

// It runs the operator again, since what that saves for its backward pass is libtorch's own affair.
std::vector<at::Tensor> Differentiate(Call& call) {
  c10::impl::LocalDispatchKeySet keys = c10::impl::tls_local_dispatch_key_set();
  keys.excluded_ = keys.excluded_ - c10::autograd_dispatch_keyset_with_ADInplaceOrView;
  const c10::impl::ForceDispatchKeyGuard with_autograd(keys);
  const c10::AutoGradMode with_gradients(true);
  c10::AutogradState::get_tls_state().set_multithreading_enabled(false);
  std::vector<at::Tensor> leaves;
  size_t count = 0;
  for (c10::IValue& argument : call.stack) {
    argument = MapTensors(argument, [&](const at::Tensor& tensor) {
      const bool is_leaf = count < call.requires_grad.size() && call.requires_grad[count];
      ++count;
      return is_leaf ? leaves.emplace_back(tensor.detach().requires_grad_()) : tensor;
    });
  }
  call.op.handle.callBoxed(call.stack);
  std::vector<at::Tensor> results = NewTensors(call);
  if ((call.flags & kGradients) == 0) {
    for (at::Tensor& result : results) result = result.detach();
    return results;
  }
  std::vector<at::Tensor> outputs;
  std::vector<at::Tensor> gradients;
  for (size_t index = 0; index < std::min(results.size(), call.result_gradients.size()); ++index) {
    if (!call.result_gradients[index].defined() || !results[index].requires_grad()) continue;
    outputs.push_back(results[index]);
    gradients.push_back(call.result_gradients[index]);
  }
  results.assign(leaves.size(), {});
  if (!outputs.empty())
    results =
        torch::autograd::grad(outputs, leaves, gradients, false, false, /*allow_unused=*/true);
  for (size_t index = 0; index < leaves.size(); ++index) {
    if (!results[index].defined()) results[index] = at::zeros_like(leaves[index]);
  }
  return results;
}

// The client makes its tensors without gaps.
void WriteDenseLayout(const at::Tensor& tensor, Writer& out) {
  Layout::Write(tensor.is_non_overlapping_and_dense() ? tensor : at::empty_like(tensor), out);
}

void DescribeTensor(const at::Tensor& tensor, Writer& out) {
  if (!tensor.defined()) return out.Put(Tag::kUndefinedTensor);
  TORCH_CHECK_NOT_IMPLEMENTED(
      tensor.layout() == c10::kStrided && !tensor.is_nested() && !tensor.is_quantized(),
      "it makes a sparse, nested or quantized tensor, and acceld has only dense ones");
  out.Put(Tag::kLayout);
  WriteDenseLayout(tensor, out);
}

void DescribeResult(const c10::IValue& value, Writer& out) {
  if (value.isTensor()) return DescribeTensor(value.toTensor(), out);
  if (value.isBool()) return out.Put(value.toBool() ? Tag::kTrue : Tag::kFalse);
  if (value.isInt()) {
    out.Put(Tag::kInteger);
    out.Signed(value.toInt());
  } else if (value.isDouble()) {
    out.Put(Tag::kReal);
    out.Fixed(value.toDouble());
  } else {
    TORCH_CHECK_NOT_IMPLEMENTED(value.isTensorList(), "acceld cannot return a ", value.tagKind());
    out.Put(Tag::kList);
    out.Number(value.toListRef().size());
    ForEachTensor(value, [&](const at::Tensor& each) { DescribeTensor(each, out); });
  }
}

}  // namespace

Call Call::Read(Reader& in, Decoder& decoder, const Operator& op, uint8_t flags) {
  Call call{op, flags, decoder.Arguments(in, op.handle.schema()), {}, {}};
  if ((flags & kDifferentiated) != 0) {
    for (const char each : in.Text()) call.requires_grad.push_back(each != 0);
  }
  if ((flags & kGradients) != 0) {
    for (size_t count = in.Count(); count > 0; --count)
      call.result_gradients.push_back(decoder.Value(in, nullptr).toTensor());
  }
  return call;
}

Caller::Keys Caller::KeysOf(const Call& call) {
  Keys keys{c10::get_hash(&call.op, call.flags & (kDifferentiated | kGradients)), 0};
  for (const c10::IValue& argument : call.stack) {
    if (argument.isBool()) keys.similar = c10::hash_combine(keys.similar, argument.toBool());
    if (argument.isBoolList()) {
      for (const c10::IValue& each : argument.toListRef())
        keys.similar = c10::hash_combine(keys.similar, each.toBool());
    }
    ForEachTensor(argument, [&](const at::Tensor& tensor) {
      if (!tensor.defined()) return;
      const size_t kind = 2 * static_cast<size_t>(tensor.scalar_type()) + tensor.is_contiguous();
      keys.similar = c10::hash_combine(keys.similar, kind);
      for (const int64_t size : tensor.sizes()) keys.same = c10::hash_combine(keys.same, size);
    });
  }
  keys.same = c10::hash_combine(keys.same, keys.similar);
  return keys;
}

const Placement::Order* Caller::OrderFor(Keys keys) const {
  auto found = orders_.find(keys.same);
  if (found == orders_.end()) found = orders_.find(keys.similar);
  return found != orders_.end() ? &found->second : nullptr;
}

void Caller::Remember(Keys keys, const Placement::Order& order) {
  constexpr size_t kMaxOrders = 65'536;
  if (orders_.size() >= kMaxOrders) orders_.clear();
  orders_[keys.similar] = orders_[keys.same] = order;
}

std::vector<at::Tensor> Caller::Invoke(Call& call, Placement& placement) {
  workspace_.SetPlacement(&placement);
  const auto restore = c10::make_scope_exit([&] { workspace_.SetPlacement(nullptr); });
  if ((call.flags & kDifferentiated) != 0) return Differentiate(call);
  call.op.handle.callBoxed(call.stack);
  return NewTensors(call);
}

void Caller::Run(Call& call, std::vector<at::Tensor>& places) {
  const auto mutated = NoteMutated(call);
  const bool has_places = std::ranges::any_of(places, &at::Tensor::defined);
  const Keys keys = has_places ? KeysOf(call) : Keys{};
  Placement placement(places, has_places ? OrderFor(keys) : nullptr);
  std::vector<at::Tensor> results = Invoke(call, placement);
  call.stack.clear();
  for (const Mutated& each : mutated) PutBack(each);
  TORCH_CHECK(results.size() == places.size(), "it has ", results.size(), " results, and ",
              places.size(), " were expected");
  if (has_places && placement.Settle(results)) Remember(keys, placement.Learn(results));
  for (size_t index = 0; index < places.size(); ++index) {
    if (places[index].defined() || !results[index].defined()) continue;
    // It may be a view of a result that has its place.
    places[index] = Placement::IsAnyLent() ? results[index].clone() : results[index];
  }
  results.clear();
  if (Placement::IsAnyLent()) {
    // Whatever has kept it would overwrite the client's tensors.
    std::fprintf(stderr, "%s has kept the memory of its result\n", call.op.name.c_str());
    std::abort();
  }
}

void Caller::DryRun(Call& call, Writer& out) {
  const Keys keys = KeysOf(call);
  const c10::FunctionSchema& schema = call.op.handle.schema();
  std::vector<at::Tensor> copies;
  for (const size_t index : call.op.mutables) {
    call.stack[index] = MapTensors(call.stack[index], [&](const at::Tensor& tensor) {
      at::Tensor copy = at::empty_strided(tensor.sizes(), tensor.strides(), tensor.options());
      if (!schema.arguments()[index].is_out()) copy.copy_(tensor);
      return copies.emplace_back(std::move(copy));
    });
  }
  Placement placement({}, nullptr);
  const std::vector<at::Tensor> results = Invoke(call, placement);
  Remember(keys, placement.Learn(results));
  for (const at::Tensor& copy : copies) WriteDenseLayout(copy, out);
  for (size_t index = 0; index < schema.returns().size(); ++index) {
    if (!IsAlias(schema.returns()[index])) DescribeResult(call.stack[index], out);
  }
  call.stack.clear();
}

}  // namespace acceld_torch::worker

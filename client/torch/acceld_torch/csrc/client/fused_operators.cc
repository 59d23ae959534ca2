// The operators for which PyTorch chooses a fused kernel by the kind of device, before autograd
// records anything. It would choose the slow forms for acceld.
//
// Attention and recurrent layers are sent whole. For their gradients the worker runs them again,
// with the same random numbers, because what its kernel saves for that is private to its PyTorch.
#include <ATen/core/Tensor.h>
#include <ATen/ops/cudnn_batch_norm.h>
#include <ATen/ops/empty_like.h>
#include <c10/core/GradMode.h>
#include <c10/core/impl/TorchDispatchModeTLS.h>
#include <torch/csrc/autograd/custom_function.h>
#include <torch/library.h>

#include <algorithm>
#include <bit>
#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "client/calls.h"
#include "client/forwarding.h"
#include "client/generator.h"
#include "client/operators.h"
#include "common/schemas.h"

namespace acceld_torch {
namespace {

using torch::autograd::AutogradContext;
using torch::autograd::variable_list;
using torch::jit::Stack;

// The indices of attention's arguments.
constexpr size_t kMaskArgument = 3;
constexpr size_t kDropoutArgument = 4;

const Operator& Attention() {
  static const Operator& op = Operator::Named("aten::scaled_dot_product_attention");
  return op;
}

variable_list TensorsIn(c10::ArrayRef<c10::IValue> values) {
  variable_list tensors;
  for (const c10::IValue& value : values) {
    ForEachTensor(value, [&](const at::Tensor& tensor) {
      if (tensor.defined()) tensors.push_back(tensor);
    });
  }
  return tensors;
}

// Whether something stands between the call and the device, such as tracing, vmap or forward-mode
// AD.
bool IsIntercepted(const variable_list& tensors) {
  using enum c10::DispatchKey;
  constexpr c10::DispatchKeySet kWrappers(
      {Python, Functionalize, FuncTorchBatched, FuncTorchGradWrapper, Batched});
  return c10::impl::TorchDispatchModeTLS::stack_len() > 0 ||
         std::ranges::any_of(tensors, [&](const at::Tensor& tensor) {
           return tensor.key_set().has_any(kWrappers) || tensor._fw_grad(0).defined();
         });
}

void RunUnfused(const c10::OperatorHandle& handle, Stack* stack) {
  handle.callBoxedForDispatchKey(c10::DispatchKey::CompositeImplicitAutograd, *stack);
}

// One for each tensor that requires a gradient.
variable_list QueueGradients(const Operator& op, const Stack& arguments, const RemoteState* random,
                             const Differentiation& differentiation) {
  const variable_list tensors = TensorsIn(arguments);
  variable_list places;
  for (size_t index = 0; index < differentiation.requires_grad.size(); ++index) {
    if (differentiation.requires_grad[index] != 0) places.push_back(at::empty_like(tensors[index]));
  }
  Call{RemoteOf(arguments), op, arguments, random, &differentiation}.Queue(places);
  return places;
}

class Recomputed : public torch::autograd::Function<Recomputed> {
 public:
  // `tensors` are those in `arguments`.
  static variable_list forward(AutogradContext* context, at::TensorList tensors, const Operator* op,
                               Stack* arguments) {
    Differentiation differentiation;
    for (const at::Tensor& tensor : tensors)
      differentiation.requires_grad.push_back(tensor.requires_grad() ? 1 : 0);
    // Autograd keeps the tensors, and notices if they change.
    Stack others;
    const at::Tensor stand_in = at::detail::empty_cpu({0}, c10::kByte);
    for (const c10::IValue& argument : *arguments)
      others.push_back(MapTensors(argument, [&](const at::Tensor&) { return stand_in; }));
    context->save_for_backward(tensors.vec());
    context->set_materialize_grads(false);
    auto& saved = context->saved_data;
    saved["operator"] = std::bit_cast<int64_t>(op);
    saved["arguments"] = c10::ivalue::Tuple::create(std::move(others));
    saved["requires_grad"] = differentiation.requires_grad;
    Remote& remote = RemoteOf(*arguments);
    if (const auto random = RandomStateOf(remote, *op, *arguments)) {
      const RemoteState state = random->Snapshot(remote);
      saved["key"] = std::bit_cast<int64_t>(state.key);
      saved["state"] = state.tensor;
    }
    Forward(*op, *arguments, &differentiation);
    return TensorsIn(*arguments);
  }

  static variable_list backward(AutogradContext* context, const variable_list& gradients) {
    auto& saved = context->saved_data;
    const auto& op = *std::bit_cast<const Operator*>(saved["operator"].toInt());
    TORCH_CHECK_NOT_IMPLEMENTED(
        !c10::GradMode::is_enabled(), op.name, " has no second derivative on acceld. As on CUDA, ",
        "use sdpa_kernel(SDPBackend.MATH) or torch.backends.cudnn.flags(enabled=False).");
    const variable_list tensors = context->get_saved_variables();
    auto next = tensors.begin();
    Stack arguments;
    for (const c10::IValue& argument : saved["arguments"].toTupleRef().elements())
      arguments.push_back(MapTensors(argument, [&](const at::Tensor&) { return *next++; }));
    std::optional<RemoteState> random;
    if (saved.count("key") > 0)
      random = {std::bit_cast<uint64_t>(saved["key"].toInt()), saved["state"].toTensor()};
    const Differentiation differentiation{saved["requires_grad"].toStringRef(), gradients};
    const variable_list places =
        QueueGradients(op, arguments, random ? &*random : nullptr, differentiation);
    // One for each of forward's arguments.
    variable_list all(tensors.size() + 2);
    auto place = places.begin();
    for (size_t index = 0; index < tensors.size(); ++index) {
      if (differentiation.requires_grad[index] != 0) all[index] = *place++;
    }
    return all;
  }
};

void RunFused(const Operator& op, const variable_list& tensors, Stack* stack) {
  if (!c10::GradMode::is_enabled() || std::ranges::none_of(tensors, &at::Tensor::requires_grad))
    return Forward(op, *stack);
  Stack arguments = torch::jit::pop(*stack, op.schema().arguments().size());
  for (at::Tensor& result : Recomputed::apply(at::TensorList(tensors), &op, &arguments))
    stack->emplace_back(std::move(result));
}

void RunAttention(const c10::OperatorHandle& handle, Stack* stack) {
  const auto arguments = torch::jit::last(*stack, handle.schema().arguments().size());
  const variable_list tensors = TensorsIn(arguments);
  const at::Context& context = at::globalContext();
  if (!context.userEnabledFlashSDP() && !context.userEnabledMemEfficientSDP() &&
      !context.userEnabledCuDNNSDP()) {
    return RunUnfused(handle, stack);
  }
  if (!IsIntercepted(tensors)) return RunFused(Attention(), tensors, stack);
  // torch.compile keeps this one whole. _attention.py defines it.
  const bool is_traced = c10::impl::TorchDispatchModeTLS::any_modes_set() &&
                         tensors[0].key_set().has(c10::DispatchKey::Python);
  const c10::IValue& mask = arguments[kMaskArgument];
  const bool has_heads =
      std::all_of(tensors.begin(), tensors.begin() + 3, [](auto& each) { return each.dim() == 4; });
  if (!is_traced || !has_heads || arguments[kDropoutArgument].toDouble() != 0 ||
      (mask.isTensor() && mask.toTensor().requires_grad())) {
    return RunUnfused(handle, stack);
  }
  c10::Dispatcher::singleton().findSchemaOrThrow("acceld::attention", "").callBoxed(stack);
}

void RunRecurrent(const c10::OperatorHandle& handle, Stack* stack) {
  const variable_list tensors =
      TensorsIn(torch::jit::last(*stack, handle.schema().arguments().size()));
  if (IsIntercepted(tensors) || !at::globalContext().userEnabledCuDNN())
    return RunUnfused(handle, stack);
  RunFused(Operator::Of(handle), tensors, stack);
}

// Outside a compiled graph, these two have the strides that _attention.py has promised.

void RunTracedAttention(const c10::OperatorHandle& /*handle*/, Stack* stack) {
  Forward(Attention(), *stack);
  stack->back() = stack->back().toTensor().transpose(1, 2).contiguous().transpose(1, 2);
}

void RunTracedAttentionBackward(const c10::OperatorHandle& /*handle*/, Stack* stack) {
  const Stack arguments = torch::jit::pop(*stack, Attention().schema().arguments().size());
  const at::Tensor gradient = torch::jit::pop(*stack).toTensor();
  for (at::Tensor& place : QueueGradients(Attention(), arguments, nullptr, {"\1\1\1", gradient}))
    stack->emplace_back(std::move(place));
}

// When PyTorch's own choice on CUDA is cuDNN. Its arguments are those of aten::batch_norm.
bool UsesCudnn(c10::ArrayRef<c10::IValue> arguments, const variable_list& tensors) {
  const at::Tensor& input = tensors[0];
  const bool is_training = arguments[5].toBool();
  const bool has_statistics = tensors.size() == 5;
  const auto is_vector = [&](const at::Tensor& each) {
    return each.scalar_type() == c10::kFloat && each.numel() == input.size(1);
  };
  return arguments[8].toBool() && arguments[1].isTensor() && arguments[1].toTensor().defined() &&
         arguments[2].isTensor() && arguments[2].toTensor().defined() &&
         (has_statistics || (is_training && tensors.size() == 3)) && input.dim() >= 3 &&
         (input.scalar_type() == c10::kFloat || input.scalar_type() == c10::kHalf) &&
         std::all_of(tensors.begin() + 1, tensors.end(), is_vector) && input.numel() > 0 &&
         input.numel() < INT32_MAX && input.size(0) <= (is_training ? 880'801 : 65'535) &&
         arguments[7].toDouble() >= 1e-5 && at::globalContext().userEnabledCuDNN() &&
         input.is_privateuseone() && Remote::Of(input.device()).is_cuda();
}

void RunBatchNorm(const c10::OperatorHandle& handle, Stack* stack) {
  const size_t count = handle.schema().arguments().size();
  const auto arguments = torch::jit::last(*stack, count);
  const variable_list tensors = TensorsIn(arguments);
  if (IsIntercepted(tensors) || !UsesCudnn(arguments, tensors)) return RunUnfused(handle, stack);
  const auto dense = [&](size_t index) {
    return index < tensors.size() ? tensors[index].contiguous() : at::Tensor();
  };
  at::Tensor output = std::get<0>(at::cudnn_batch_norm(
      tensors[0].contiguous(tensors[0].suggest_memory_format()), dense(1), dense(2), dense(3),
      dense(4), arguments[5].toBool(), arguments[6].toDouble(), arguments[7].toDouble()));
  torch::jit::drop(*stack, count);
  stack->emplace_back(std::move(output));
}

void RegisterFused(torch::Library& library) {
  using torch::CppFunction;
  library.impl("scaled_dot_product_attention", CppFunction::makeFromBoxedFunction<RunAttention>());
  library.impl("batch_norm", CppFunction::makeFromBoxedFunction<RunBatchNorm>());
  for (const std::string layer : {"lstm", "gru", "rnn_tanh", "rnn_relu"}) {
    for (const char* overload : {".input", ".data"})
      library.impl((layer + overload).c_str(), CppFunction::makeFromBoxedFunction<RunRecurrent>());
  }
}

}  // namespace

TORCH_LIBRARY_IMPL(aten, AutogradPrivateUse1, library) { RegisterFused(library); }
TORCH_LIBRARY_IMPL(aten, PrivateUse1, library) { RegisterFused(library); }

TORCH_LIBRARY_IMPL(acceld, PrivateUse1, library) {
  using torch::CppFunction;
  library.impl("attention", CppFunction::makeFromBoxedFunction<RunTracedAttention>());
  library.impl("attention_backward",
               CppFunction::makeFromBoxedFunction<RunTracedAttentionBackward>());
}

}  // namespace acceld_torch

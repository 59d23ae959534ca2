// torch.autocast("acceld"), with the operators and the rules that PyTorch has for CUDA.
#include <ATen/autocast_mode.h>
#include <c10/core/impl/LocalDispatchKeySet.h>
#include <torch/library.h>

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>

#include "client/remote.h"
#include "common/schemas.h"

namespace acceld_torch {
namespace {

enum class Precision : uint8_t { kLower, kFloat, kFloatResult, kWidest };

c10::ScalarType WidestOf(c10::ArrayRef<c10::IValue> arguments) {
  c10::ScalarType widest = at::autocast::get_autocast_dtype(kAcceld);
  for (const c10::IValue& argument : arguments) {
    ForEachTensor(argument, [&](const at::Tensor& tensor) {
      if (tensor.defined()) widest = at::autocast::prioritize(widest, tensor, kAcceld);
    });
  }
  return widest;
}

template <Precision kPrecision>
void Cast(const c10::OperatorHandle& handle, torch::jit::Stack* stack) {
  const c10::impl::ExcludeDispatchKeyGuard once(c10::DispatchKey::AutocastPrivateUse1);
  const size_t count = handle.schema().arguments().size();
  c10::IValue* arguments = stack->data() + stack->size() - count;
  if constexpr (kPrecision == Precision::kFloatResult) {
    const std::optional<int> index = handle.schema().argumentIndexWithName("dtype");
    if (!index) return handle.callBoxed(stack);
    c10::IValue& dtype = arguments[*index];
    if (dtype.isNone() && at::autocast::is_eligible(arguments[0].toTensor(), kAcceld))
      dtype = c10::kFloat;
    return handle.callBoxed(stack);
  }
  const c10::ScalarType type = kPrecision == Precision::kFloat ? c10::kFloat
                               : kPrecision == Precision::kLower
                                   ? at::autocast::get_autocast_dtype(kAcceld)
                                   : WidestOf(torch::jit::last(*stack, count));
  for (size_t index = 0; index < count; ++index) {
    arguments[index] = MapTensors(arguments[index], [&](const at::Tensor& tensor) {
      return at::autocast::cached_cast(type, tensor, kAcceld);
    });
  }
  handle.callBoxed(stack);
}

template <Precision kPrecision>
void RegisterCast(torch::Library& library, const std::string& name, const std::string& overload) {
  library.impl((overload.empty() ? name : name + "." + overload).c_str(),
               torch::CppFunction::makeFromBoxedFunction<Cast<kPrecision>>());
}

}  // namespace

TORCH_LIBRARY_IMPL(_, AutocastPrivateUse1, library) {
  library.fallback(torch::CppFunction::makeFallthrough());
}

#define ACCELD_LOWER(name, ...) RegisterCast<Precision::kLower>(library, #name, #__VA_ARGS__);
#define ACCELD_FLOAT(name, ...) RegisterCast<Precision::kFloat>(library, #name, #__VA_ARGS__);
#define ACCELD_FLOAT_RESULT(name, ...) \
  RegisterCast<Precision::kFloatResult>(library, #name, #__VA_ARGS__);
#define ACCELD_WIDEST(name, ...) RegisterCast<Precision::kWidest>(library, #name, #__VA_ARGS__);

TORCH_LIBRARY_IMPL(aten, AutocastPrivateUse1, library) {
  AT_FORALL_LOWER_PRECISION_FP(ACCELD_LOWER)
  AT_FORALL_FP32(ACCELD_FLOAT)
  AT_FORALL_FP32_SET_OPT_DTYPE(ACCELD_FLOAT_RESULT)
  AT_FORALL_PROMOTE(ACCELD_WIDEST)
  // PyTorch has its rules for these elsewhere.
  for (const char* layer : {"lstm", "gru", "rnn_tanh", "rnn_relu"}) {
    for (const char* overload : {"input", "data"})
      RegisterCast<Precision::kLower>(library, layer, overload);
  }
  ACCELD_FLOAT(norm, Scalar)
  ACCELD_FLOAT(norm, ScalarOpt_dim)
  ACCELD_FLOAT(binary_cross_entropy)
}

}  // namespace acceld_torch

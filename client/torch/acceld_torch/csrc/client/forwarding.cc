#include "client/forwarding.h"

#include <ATen/native/Resize.h>
#include <c10/util/ScopeExit.h>
#include <c10/util/SmallVector.h>
#include <torch/library.h>

#include <algorithm>
#include <cstdlib>
#include <memory>
#include <string>
#include <string_view>
#include <utility>

#include "client/plans.h"
#include "common/schemas.h"

namespace acceld_torch {
namespace {

using c10::DispatchKey;
using Tensors = c10::SmallVector<at::Tensor, 4>;

// Indices of more bytes go as a transfer.
constexpr size_t kMaxInlineIndexBytes = size_t{64} << 10;

// The structured operator that is running on this thread, whose `out` tensors have their sizes.
thread_local const Operator* structured = nullptr;

// For finding the line of an error, which is otherwise raised by a later wait.
bool WaitsForEveryCall() {
  static const bool waits = [] {
    const char* value = std::getenv("ACCELD_TORCH_BLOCKING");  // NOLINT(concurrency-mt-unsafe)
    return value != nullptr && std::string_view(value) == "1";
  }();
  return waits;
}

void MoveLargeIndices(Remote& remote, const Operator& op, c10::IValue* arguments) {
  for (size_t index = 0; index < op.takes_host_tensors.size(); ++index) {
    if (!op.takes_host_tensors[index] || !arguments[index].isList()) continue;
    arguments[index] = MapTensors(arguments[index], [&](const at::Tensor& tensor) {
      const bool is_large = tensor.is_cpu() && tensor.nbytes() > kMaxInlineIndexBytes;
      return is_large ? tensor.to(remote.device()) : tensor;
    });
  }
}

void ResizeMutated(const Call& call, const Plan& plan) {
  auto layout = plan.mutated.begin();
  for (const size_t index : call.op.mutables) {
    ForEachTensor(call.arguments[index], [&](const at::Tensor& tensor) {
      if (!tensor.defined()) return;
      const Layout& wanted = *layout++;
      if (tensor.sizes().equals(wanted.sizes)) return;
      at::native::resize_output(tensor, wanted.sizes);
      if (!wanted.Describes(tensor)) tensor.as_strided_(wanted.sizes, wanted.strides);
    });
  }
}

void RunWithoutPlan(const Call& call) {
  const Trial trial(call);
  if (!trial.is_needed() && !WaitsForEveryCall()) return call.Queue({});
  call.Run({});
  trial.NoteSuccess();
}

Tensors RunWithPlan(const Call& call, const Plan& plan) {
  ResizeMutated(call, plan);
  Tensors places;
  for (const std::optional<Layout>& layout : plan.tensors)
    places.push_back(layout ? call.remote.Empty(*layout) : at::Tensor());
  if (places.empty() && plan.mutated.empty()) return places;
  WaitsForEveryCall() ? call.Run(places) : call.Queue(places);
  return places;
}

c10::IValue TakeResult(const Plan::Result& result, at::Tensor*& next) {
  if (result.constant) return *result.constant;
  if (!result.is_list) return std::move(*next++);
  next += result.count;
  return c10::List<at::Tensor>(at::TensorList(next - result.count, next));
}

void ForwardBoxed(const c10::OperatorHandle& handle, torch::jit::Stack* stack) {
  Forward(Operator::Of(handle), *stack);
}

// PyTorch's own kernel for other backends checks the arguments and makes the results, in C++ and as
// on CUDA. It then calls the `out` form, which is forwarded without a plan.
void RunStructured(const c10::OperatorHandle& handle, torch::jit::Stack* stack) {
  const Operator* outer = std::exchange(structured, &Operator::Of(handle));
  const auto restore = c10::make_scope_exit([&] { structured = outer; });
  handle.callBoxedForDispatchKey(DispatchKey::CompositeExplicitAutogradNonFunctional, *stack);
}

// PyTorch would take these apart for a backend without a kernel, and the worker has a better one.
bool IsForwardedWhole(const c10::OperatorHandle& handle) {
  const std::string& name = handle.operator_name().name;
  if (name == "aten::convolution" || name == "aten::_convolution" ||
      name == "aten::convolution_backward" || name.starts_with("aten::_foreach_")) {
    return handle.operator_name().overload_name.find("out") == std::string::npos;
  }
  return handle.hasKernelForDispatchKey(DispatchKey::CPU) &&
         (handle.hasKernelForDispatchKey(DispatchKey::CompositeExplicitAutograd) ||
          handle.hasKernelForDispatchKey(DispatchKey::CompositeImplicitAutograd));
}

}  // namespace

Remote& RemoteOf(c10::ArrayRef<c10::IValue> arguments) {
  std::optional<c10::Device> found;
  for (const c10::IValue& argument : arguments) {
    ForEachTensor(argument, [&](const at::Tensor& tensor) {
      if (!found && tensor.defined() && tensor.is_privateuseone()) found = tensor.device();
    });
    if (found) return Remote::Of(*found);
  }
  const auto* device = std::ranges::find_if(arguments, &c10::IValue::isDevice);
  return device != arguments.end() ? Remote::Of(device->toDevice()) : Remote::At(-1);
}

std::optional<RemoteState> RandomStateOf(Remote& remote, const Operator& op,
                                         c10::ArrayRef<c10::IValue> arguments) {
  if (!op.is_random) return std::nullopt;
  if (op.generator) return Generator::StateFor(remote, arguments[*op.generator]);
  for (size_t index = 0; index < arguments.size(); ++index) {
    if (op.schema().arguments()[index].name().starts_with("dropout") &&
        arguments[index].isDouble() && arguments[index].toDouble() == 0) {
      return std::nullopt;
    }
  }
  return Generator::StateFor(remote, {});
}

void Forward(const Operator& op, torch::jit::Stack& stack, const Differentiation* differentiation) {
  const size_t count = op.takes_host_tensors.size();
  const c10::ArrayRef<c10::IValue> arguments = torch::jit::last(stack, count);
  Remote& remote = RemoteOf(arguments);
  MoveLargeIndices(remote, op, stack.data() + stack.size() - count);
  const std::optional<RemoteState> random = RandomStateOf(remote, op, arguments);
  const Call call{remote, op, arguments, random ? &*random : nullptr, differentiation};

  const bool has_sizes =
      op.has_out && structured != nullptr && structured->base_name == op.base_name;
  std::shared_ptr<const Plan> plan;
  Tensors places;
  if (op.decides_sizes && !has_sizes) {
    plan = PlanFor(call);
    places = RunWithPlan(call, *plan);
  } else {
    RunWithoutPlan(call);
  }

  c10::SmallVector<c10::IValue, 4> results;
  at::Tensor* next = places.data();
  size_t planned = 0;
  for (const std::optional<size_t>& alias : op.aliases)
    results.push_back(alias ? arguments[*alias] : TakeResult(plan->results.at(planned++), next));
  torch::jit::drop(stack, count);
  for (c10::IValue& result : results) stack.push_back(std::move(result));
}

void RegisterForwarding() {
  using Kind = torch::Library::Kind;
  static auto& any = *new torch::Library(Kind::IMPL, "_", DispatchKey::PrivateUse1, __FILE__, 0);
  static auto& aten =
      *new torch::Library(Kind::IMPL, "aten", DispatchKey::PrivateUse1, __FILE__, 0);
  any.fallback(torch::CppFunction::makeFromBoxedFunction<ForwardBoxed>());
  c10::Dispatcher& dispatcher = c10::Dispatcher::singleton();
  for (const c10::OperatorName& name : dispatcher.getAllOpNames()) {
    const auto handle =
        name.name.starts_with("aten::") ? dispatcher.findSchema(name) : std::nullopt;
    if (!handle || handle->hasKernelForDispatchKey(DispatchKey::PrivateUse1)) continue;
    const std::string full_name = c10::toString(name);
    if (handle->hasKernelForDispatchKey(DispatchKey::CompositeExplicitAutogradNonFunctional) &&
        handle->hasKernelForDispatchKey(DispatchKey::CPU)) {
      aten.impl(full_name.c_str(), torch::CppFunction::makeFromBoxedFunction<RunStructured>());
    } else if (IsForwardedWhole(*handle)) {
      aten.impl(full_name.c_str(), torch::CppFunction::makeFromBoxedFunction<ForwardBoxed>());
    }
  }
}

}  // namespace acceld_torch

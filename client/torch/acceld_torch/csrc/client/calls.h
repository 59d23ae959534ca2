// One call of an operator on a device, in the three ways that it can be sent. Thread-safe.
#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/core/ivalue.h>
#include <c10/util/ArrayRef.h>

#include <cstdint>
#include <optional>
#include <string>

#include "client/generator.h"
#include "client/operators.h"
#include "client/remote.h"

namespace acceld_torch {

// For an operator whose gradients the worker computes by running it again.
struct Differentiation {
  // A byte for each of the arguments' defined tensors.
  std::string requires_grad;
  // One for each result. With them, the call's results are the gradients of those tensors.
  std::optional<c10::ArrayRef<at::Tensor>> result_gradients;
};

// It refers to all that it is given. `places` has the tensors of the results that are no arguments.
struct Call {
  // Without waiting. An error is raised by a later wait.
  void Queue(c10::ArrayRef<at::Tensor> places) const;
  // Waits, and throws the operator's own error.
  void Run(c10::ArrayRef<at::Tensor> places) const;
  // The same, but it changes nothing, and returns the worker's description of the results.
  std::string DryRun() const;

  Remote& remote;
  const Operator& op;
  c10::ArrayRef<c10::IValue> arguments;
  // Set for an operator that draws random numbers.
  const RemoteState* random = nullptr;
  const Differentiation* differentiation = nullptr;
};

}  // namespace acceld_torch

// The kernel of nearly every operator on acceld: it makes the results' tensors, and queues the
// call. Thread-safe.
#pragma once

#include <ATen/core/ivalue.h>
#include <ATen/core/stack.h>
#include <c10/util/ArrayRef.h>

#include <optional>

#include "client/calls.h"
#include "client/generator.h"
#include "client/operators.h"
#include "client/remote.h"

namespace acceld_torch {

// That of the first tensor on acceld, or else of a device argument.
Remote& RemoteOf(c10::ArrayRef<c10::IValue> arguments);
// Nothing unless the call draws random numbers.
std::optional<RemoteState> RandomStateOf(Remote& remote, const Operator& op,
                                         c10::ArrayRef<c10::IValue> arguments);

// Replaces the operator's arguments, at the end of `stack`, with its results.
void Forward(const Operator& op, torch::jit::Stack& stack,
             const Differentiation* differentiation = nullptr);

// Makes it the kernel of the operators that need it.
void RegisterForwarding();

}  // namespace acceld_torch

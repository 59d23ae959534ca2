// Turns a client's message, which may hold anything, into a graph. Thread-safe.
#pragma once

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "acceld/v1/device.pb.h"
#include "acceld/v1/tensor.pb.h"
#include "server/compiler/tensor/graph/graph.h"

namespace acceld::compile::tensor {

// `has_sorts` is for a device whose own compiler sorts.
absl::StatusOr<Graph> Check(const v1::TensorProgram& program, bool has_sorts = false);

// Refuses F64 where the device lacks it. Every other format can be made of 32-bit words.
absl::Status CheckF64(const Graph& graph, const v1::Device& device, v1::KernelFormat language);

}  // namespace acceld::compile::tensor

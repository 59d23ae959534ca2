// Given an index that is out of range, CUDA's provider reads zeros or another element, and reports
// nothing. So each node that indexes gets a second one beside it, which checks on the CPU.
#pragma once

#include "backends/onnx/model.pb.h"

struct OrtCustomOp;

namespace acceld::backend::onnx {

inline constexpr const char* kIndexCheckDomain = "acceld";

// Also in its functions and nested graphs.
void AddIndexChecks(Model& model);

// What a session needs in that domain to run such a model. ONNX Runtime must have been loaded.
const OrtCustomOp& IndexCheckOperator();

}  // namespace acceld::backend::onnx

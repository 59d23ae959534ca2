// The operators that a client may call. For the worker's main thread.
#pragma once

#include <ATen/core/dispatch/Dispatcher.h>

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "common/encoding.h"

namespace acceld_torch::worker {

struct Operator {
  std::string name;
  c10::OperatorHandle handle;
  uint64_t schema_hash;
  // The indices of the arguments that it may write.
  std::vector<size_t> mutables;
};

// Takes a name and a schema's hash. Throws unless this PyTorch has that very operator, and it only
// computes.
const Operator& ReadOperator(Reader& in);

}  // namespace acceld_torch::worker

// Lowers a graph to StableHLO. Thread-safe.
#pragma once

#include <string>

#include "server/compiler/tensor/graph/graph.h"

namespace acceld::compile::tensor {

// A module whose `main` takes and gives the tensors of Graph::Layout.
std::string ToStableHlo(const Graph& graph);

}  // namespace acceld::compile::tensor

// Commands as a CUDA graph: a chain with one node for each.
#pragma once

#include <memory>
#include <span>

#include "backends/backend.h"
#include "backends/cuda/api.h"

namespace acceld::backend::cuda {

// Null if the driver refuses.
std::unique_ptr<Graph> BuildGraph(const Context& context, std::span<const Command> commands);

}  // namespace acceld::backend::cuda

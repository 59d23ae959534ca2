// Checks the nodes of a new graph. The session's lock is held.
#pragma once

#include "server/core/validation/operation_builder.h"

namespace acceld::core {

// Fills in `graph`. The body of the builder's operation becomes its wire::Nodes.
absl::Status CheckGraph(const v1::CreateGraphRequest& request, Graph& graph,
                        OperationBuilder& builder);

}  // namespace acceld::core

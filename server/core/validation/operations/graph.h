// Checks the nodes of a new graph. The session's lock is held.
#pragma once

#include "absl/status/status.h"
#include "acceld/v1/command.pb.h"
#include "server/core/model/graph.h"
#include "server/core/validation/operation_builder.h"

namespace acceld::core {

// Fills in `graph`. The body of the builder's operation becomes its wire::Nodes.
absl::Status CheckGraph(const v1::CreateGraphRequest& request, Graph& graph,
                        OperationBuilder& builder);

}  // namespace acceld::core

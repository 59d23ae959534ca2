// Creating and destroying graphs. The session's lock is held.
#pragma once

#include <memory>

#include "absl/status/statusor.h"
#include "acceld/v1/command.pb.h"
#include "server/core/model/graph.h"
#include "server/core/session/session_state.h"
#include "server/protocol/wire.h"

namespace acceld::core {

absl::StatusOr<std::shared_ptr<Graph>> MakeGraph(SessionState& state, GraphId id,
                                                 const v1::CreateGraphRequest& request);
// Its id has been removed.
void DestroyGraph(SessionState& state, const std::shared_ptr<Graph>& graph);

}  // namespace acceld::core

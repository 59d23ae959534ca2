// Tells a client that is choosing among daemons what this one could give it. Thread-safe.
#pragma once

#include "acceld/v1/cluster.pb.h"
#include "server/core/core.h"

namespace acceld::core {

absl::StatusOr<v1::Room> FindRoom(const Core& core, const Tenant& tenant,
                                  const v1::FindRoomRequest& request);

}  // namespace acceld::core

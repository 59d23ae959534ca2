// The FindRoom call, which tells a client that is choosing among daemons what this one could give
// it. Thread-safe.
#pragma once

#include "absl/status/statusor.h"
#include "acceld/v1/cluster.pb.h"
#include "server/core/session/environment.h"
#include "server/core/tenancy/tenants.h"

namespace acceld::core {

absl::StatusOr<v1::Room> FindCapacity(const Environment& environment, const Tenant& tenant,
                                      const v1::FindRoomRequest& request);

}  // namespace acceld::core

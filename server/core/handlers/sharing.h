// Read-only buffers that a tenant's sessions share. The daemon holds one sealed copy in the host's
// memory. A device that can read that does so in place, and any other gets a copy. Thread-safe.
#pragma once

#include "absl/status/statusor.h"
#include "acceld/v1/session.pb.h"
#include "server/core/session/session.h"
#include "server/core/util/call.h"

namespace acceld::core {

absl::StatusOr<v1::SharedBuffer> ShareBuffer(Session& session,
                                             const v1::ShareBufferRequest& request,
                                             const Call& call);
absl::StatusOr<v1::SharedBuffer> OpenSharedBuffer(Session& session,
                                                  const v1::OpenSharedBufferRequest& request,
                                                  const Call& call);

}  // namespace acceld::core

// Opening a session's devices, and reading what their workers print. Thread-safe.
#pragma once

#include "absl/status/statusor.h"
#include "acceld/v1/session.pb.h"
#include "server/core/session/session.h"
#include "server/core/util/call.h"

namespace acceld::core {

absl::StatusOr<v1::OpenDeviceResponse> OpenDevice(Session& session,
                                                  const v1::OpenDeviceRequest& request,
                                                  const Call& call);
absl::StatusOr<v1::ReadOutputResponse> ReadOutput(Session& session,
                                                  const v1::ReadOutputRequest& request,
                                                  const Call& call);

}  // namespace acceld::core

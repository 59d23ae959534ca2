// Waiting for swapping, in a call that has the session's lock.
#pragma once

#include <memory>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "acceld/v1/device.pb.h"
#include "server/core/memory/session_swapping.h"
#include "server/core/model/device.h"
#include "server/core/session/session.h"
#include "server/core/swapping/holdings.h"
#include "server/core/util/call.h"

namespace acceld::core {

// Returns once the request has been granted or refused. Null if the device's memory is not swapped.
absl::StatusOr<std::shared_ptr<CapacityRequest>> AwaitCapacity(Session::Lock& state,
                                                               const v1::Device& device,
                                                               const Growth& growth,
                                                               const Call& call);

// For a step in which the driver takes an unknown amount of memory, such as loading a program.
// While the driver has too little, it has other sessions make more room and tries again. It returns
// once what was taken fits the heap. Call it without the session's lock.
absl::Status RetryWithCapacity(Session& session, const Device& device, const Call& call,
                               absl::FunctionRef<absl::Status()> step);

}  // namespace acceld::core

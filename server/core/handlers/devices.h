// Opening and closing a session's devices, and hearing from their workers.
#pragma once

#include "server/core/session/session.h"

namespace acceld::core {

// Thread-safe.
absl::StatusOr<v1::OpenDeviceResponse> OpenDevice(Session& session,
                                                  const v1::OpenDeviceRequest& request,
                                                  const Call& call);

// Removes the device and all its objects, and kills its worker.
absl::StatusOr<std::shared_ptr<Device>> CloseDevice(SessionState& state, uint64_t id);

// Fails the device's work with `cause`, and kills its worker. Its ids stay.
void AbandonDevice(SessionState& state, Device& device, const absl::Status& cause);
// The same where the client has not asked for it, and so must be told.
void LoseDevice(SessionState& state, Device& device, Loss loss, const absl::Status& cause);

// A queue with the id `id`, known to the device and its worker but not yet in the object table.
std::shared_ptr<Queue> AddQueue(const std::shared_ptr<Device>& device, TimelineId id);
// Takes it from them again, once its work has ended.
void RetireQueue(SessionState& state, const std::shared_ptr<Queue>& queue);

}  // namespace acceld::core

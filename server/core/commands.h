// The commands of command.proto, through either door.
#pragma once

#include "server/core/session.h"

namespace acceld::core {

// Applies a batch's commands in order. Failures become events. The session's lock is held.
void ApplyBatch(SessionState& state, const v1::Batch& batch);

// The unary door. Returns the id that the command created, or the value that it took. A command
// that fails here has changed nothing. Thread-safe.
absl::StatusOr<uint64_t> Execute(Session& session, const v1::Command& command, const Call& call);

// Thread-safe.
absl::StatusOr<v1::BufferInfo> GetBuffer(Session& session, const v1::GetBufferRequest& request,
                                         const Call& call);

// Waits until the worker has allocated `buffer`, or that has failed.
absl::Status ConfirmAllocation(Session::Lock& state, const std::shared_ptr<Buffer>& buffer,
                               const Call& call);

}  // namespace acceld::core

// Serves a v1::NativeRequest, which passes a file descriptor one way or the other.
#pragma once

#include "absl/status/status.h"
#include "base/os/file.h"
#include "server/core/session/session.h"

namespace acceld::rpc {

// For a sync point or a gate, it returns only once that has ended.
absl::Status ServeNative(core::Session& session, const Fd& socket);

}  // namespace acceld::rpc

// Copies between two backends of one GPU, through memory on it that both workers have. Thread-safe.
#pragma once

#include <optional>

#include "absl/status/status.h"
#include "server/core/model/operation.h"
#include "server/core/session/session.h"

namespace acceld::core {

// The copy's outcome; or nothing, if it must go through the host instead.
std::optional<absl::Status> CopyThroughPeerMemory(Session& session, const CrossCopy& copy);

}  // namespace acceld::core

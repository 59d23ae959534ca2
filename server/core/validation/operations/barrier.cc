// A barrier, which may signal a semaphore.
#include <cstdint>

#include "absl/status/status.h"
#include "acceld/v1/command.pb.h"
#include "base/api/errors.h"
#include "base/bytes.h"
#include "base/status_macros.h"
#include "server/core/validation/checks.h"
#include "server/core/validation/operation_builder.h"
#include "server/core/validation/operations/operations.h"
#include "server/protocol/wire.h"

namespace acceld::core {

absl::Status Check(const v1::Barrier& barrier, OperationBuilder& builder) {
  if (!barrier.has_signal()) return absl::OkStatus();
  const uint64_t id = barrier.signal().semaphore();
  ASSIGN_OR_RETURN(const auto* found, builder.FindBuffer(id));
  RETURN_IF_ERROR(builder.Use(*found));
  if (!(*found)->is_semaphore) return InvalidArgument("buffer ", id, " is no semaphore");
  RETURN_IF_ERROR(CheckSameDevice("semaphore", id, **found, builder.device()));
  builder.operation().body += BytesOf(wire::Signal{BufferId{id}, barrier.signal().value()});
  return absl::OkStatus();
}

}  // namespace acceld::core

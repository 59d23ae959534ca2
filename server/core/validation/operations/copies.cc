// Copies between buffers, whole or strided.
#include <algorithm>
#include <cstdint>

#include "absl/status/status.h"
#include "acceld/v1/command.pb.h"
#include "base/api/shapes.h"
#include "base/bytes.h"
#include "base/status_macros.h"
#include "server/core/model/buffer.h"
#include "server/core/model/operation.h"
#include "server/core/validation/checks.h"
#include "server/core/validation/layouts.h"
#include "server/core/validation/operation_builder.h"
#include "server/core/validation/operations/operations.h"
#include "server/protocol/wire.h"

namespace acceld::core {

absl::Status Check(const v1::Copy& copy, OperationBuilder& builder) {
  ASSIGN_OR_RETURN(
      const wire::Range source,
      builder.Use(copy.source(), v1::BUFFER_USAGE_TRANSFER_SOURCE, /*any_device=*/true));
  ASSIGN_OR_RETURN(const wire::Range target,
                   builder.Use(MakeRange(copy.target(), copy.target_offset(), source.size),
                               v1::BUFFER_USAGE_TRANSFER_DESTINATION, /*any_device=*/true));
  RETURN_IF_ERROR(CheckDisjoint(source, target));
  const wire::Copy ranges{source, target.buffer, target.offset};
  builder.operation().body += BytesOf(ranges);
  const auto& from = **builder.FindBuffer(copy.source().buffer());
  const auto& to = **builder.FindBuffer(copy.target());
  if (!builder.IsOnDevice(*from)) {
    RETURN_IF_ERROR(CheckSameDevice(Buffer::kKind, copy.target(), *to, builder.device()));
  }
  if (from->device != to->device) {
    builder.operation().cross_copy = CrossCopy{from, to, ranges};
  } else {
    builder.operation().AddAccess(source, wire::Access::Mode::kRead);
  }
  if (builder.IsOnDevice(*to)) {
    builder.operation().AddAccess(target, wire::Access::Mode::kOverwrite);
  } else {
    builder.operation().foreign_outputs.push_back({to, target});
  }
  return absl::OkStatus();
}

void AddOutputs(const v1::Copy& copy, OperationBuilder& builder) {
  const Buffer* source = builder.objects().Peek<Buffer>(copy.source().buffer());
  const uint64_t rest = source == nullptr
                            ? UINT64_MAX
                            : source->size - std::min(source->size, copy.source().offset());
  builder.AddOutput(MakeRange(copy.target(), copy.target_offset(),
                              copy.source().has_size() ? copy.source().size() : rest));
}

absl::Status Check(const v1::StridedCopy& copy, OperationBuilder& builder) {
  ASSIGN_OR_RETURN(const wire::StridedCopy checked, CheckStridedCopy(copy, builder.Resolver()));
  builder.operation().body += BytesOf(checked);
  const BoxShape& box = checked.shape;
  const bool dense = checked.target.size == box.row_bytes * box.rows * box.slices;
  builder.operation().AddAccess(checked.source, wire::Access::Mode::kRead);
  // The bytes in the gaps stay, so they must not become good for a caller who has not been told.
  builder.operation().AddAccess(
      checked.target, dense ? wire::Access::Mode::kOverwrite : wire::Access::Mode::kModify);
  return absl::OkStatus();
}

void AddOutputs(const v1::StridedCopy& copy, OperationBuilder& builder) {
  builder.AddOutput(copy.target().range());
}

}  // namespace acceld::core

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
#include "server/core/validation/operations/places.h"
#include "server/protocol/wire.h"

namespace acceld::core {

absl::Status AddCopy(const wire::Place& source, const wire::Place& target,
                     OperationBuilder& builder) {
  const auto target_id = static_cast<uint64_t>(target.range.buffer);
  const auto& from = **builder.FindBuffer(static_cast<uint64_t>(source.range.buffer));
  const auto& to = **builder.FindBuffer(target_id);
  if (!builder.IsOnDevice(*from))
    RETURN_IF_ERROR(CheckSameDevice(Buffer::kKind, target_id, *to, builder.device()));
  if (from->device != to->device) {
    builder.operation().cross_copy = CrossCopy{from, to, {source, target}};
  } else {
    builder.operation().AddAccess(SpanOf(*from, source), wire::Access::Mode::kRead);
  }
  if (builder.IsOnDevice(*to)) {
    AddWrite(*to, target, builder.operation());
  } else {
    builder.operation().foreign_outputs.push_back({to, SpanOf(*to, target)});
  }
  return absl::OkStatus();
}

absl::Status Check(const v1::Copy& copy, OperationBuilder& builder) {
  ASSIGN_OR_RETURN(
      const wire::Range source,
      builder.Use(copy.source(), v1::BUFFER_USAGE_TRANSFER_SOURCE, /*any_device=*/true));
  ASSIGN_OR_RETURN(const wire::Range target,
                   builder.Use(MakeRange(copy.target(), copy.target_offset(), source.size),
                               v1::BUFFER_USAGE_TRANSFER_DESTINATION, /*any_device=*/true));
  RETURN_IF_ERROR(CheckDisjoint(source, target));
  builder.operation().body += BytesOf(wire::Copy{source, target.buffer, target.offset});
  return AddCopy({source}, {target}, builder);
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
  for (const auto* side : {&copy.source(), &copy.target()})
    RETURN_IF_ERROR(CheckNotImage(***builder.FindBuffer(side->range().buffer())));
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

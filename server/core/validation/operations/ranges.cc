// The operations on one range of a buffer: fills, updates, reads and recoveries.
#include <bit>
#include <cstdint>
#include <string_view>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "acceld/v1/command.pb.h"
#include "base/api/errors.h"
#include "base/bytes.h"
#include "base/status_macros.h"
#include "server/core/model/buffer.h"
#include "server/core/validation/checks.h"
#include "server/core/validation/operation_builder.h"
#include "server/core/validation/operations/operations.h"
#include "server/protocol/wire.h"

namespace acceld::core {

absl::Status Check(const v1::Fill& fill, OperationBuilder& builder) {
  ASSIGN_OR_RETURN(const wire::Range range,
                   builder.Use(fill.range(), v1::BUFFER_USAGE_TRANSFER_DESTINATION));
  RETURN_IF_ERROR(CheckNotImage(***builder.FindBuffer(fill.range().buffer())));
  const std::string_view pattern =
      fill.pattern().empty() ? std::string_view("\0", 1) : fill.pattern();
  if (!std::has_single_bit(pattern.size()) || pattern.size() > sizeof(uint64_t)) {
    return InvalidArgument("the pattern has ", pattern.size(), " bytes; it must have 1, 2, 4 or 8");
  }
  if (range.size % pattern.size() != 0) {
    return InvalidArgument("the range of buffer ", range.buffer, " has ", range.size,
                           " bytes, which is not a multiple of the pattern's ", pattern.size());
  }
  absl::StrAppend(&builder.operation().body, BytesOf(range), pattern);
  builder.operation().AddAccess(range, wire::Access::Mode::kOverwrite);
  return absl::OkStatus();
}

void AddOutputs(const v1::Fill& fill, OperationBuilder& builder) {
  builder.AddOutput(fill.range());
}

absl::Status Check(const v1::Update& update, OperationBuilder& builder) {
  if (update.data().size() > wire::kMaxInlineBytes) {
    return InvalidArgument("it has ", update.data().size(), " bytes; the limit is ",
                           wire::kMaxInlineBytes, ", so use WriteBuffer");
  }
  ASSIGN_OR_RETURN(const wire::Range range,
                   builder.Use(MakeRange(update.buffer(), update.offset(), update.data().size()),
                               v1::BUFFER_USAGE_TRANSFER_DESTINATION));
  absl::StrAppend(&builder.operation().body, BytesOf(range), update.data());
  builder.operation().inline_bytes = range.size;
  builder.operation().AddAccess(range, wire::Access::Mode::kOverwrite);
  return absl::OkStatus();
}

void AddOutputs(const v1::Update& update, OperationBuilder& builder) {
  builder.AddOutput(MakeRange(update.buffer(), update.offset(), update.data().size()));
}

absl::Status Check(const v1::Read& read, OperationBuilder& builder) {
  ASSIGN_OR_RETURN(const wire::Range range,
                   builder.Use(read.range(), v1::BUFFER_USAGE_TRANSFER_SOURCE));
  if (range.size > wire::kMaxInlineBytes) {
    return InvalidArgument("it has ", range.size, " bytes; the limit is ", wire::kMaxInlineBytes,
                           ", so use ReadBuffer");
  }
  builder.operation().body += BytesOf(range);
  builder.operation().inline_bytes = range.size;
  builder.operation().AddAccess(range, wire::Access::Mode::kRead);
  return absl::OkStatus();
}

absl::Status Check(const v1::Recover& recover, OperationBuilder& builder) {
  ASSIGN_OR_RETURN(const auto* found, builder.FindBuffer(recover.range().buffer()));
  RETURN_IF_ERROR(builder.Use(*found));
  RETURN_IF_ERROR(
      CheckSameDevice(Buffer::kKind, recover.range().buffer(), **found, builder.device()));
  ASSIGN_OR_RETURN(const wire::Range range,
                   CheckRange(Buffer::kKind, recover.range(), (*found)->size));
  builder.operation().AddAccess(range, wire::Access::Mode::kOverwrite);
  return absl::OkStatus();
}

}  // namespace acceld::core

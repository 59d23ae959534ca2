#include "base/api/errors.h"

#include <cerrno>
#include <cstddef>
#include <string>
#include <system_error>
#include <utility>

#include "absl/strings/cord.h"
#include "absl/strings/match.h"
#include "absl/strings/str_split.h"
#include "base/text.h"

namespace acceld {
namespace {

constexpr std::string_view kDetailUrl = "type.googleapis.com/acceld.v1.ErrorDetail";

// Stock gRPC clients drop a status beyond 8 KiB, and the message travels twice.
constexpr size_t kMaxMessageBytes = 1000;
constexpr size_t kMaxLogBytes = 3500;
constexpr size_t kMaxLabelBytes = 64;

absl::StatusCode CodeOf(v1::ErrorReason reason) {
  switch (reason) {
    case v1::ERROR_REASON_INVALID_ARGUMENT:
    case v1::ERROR_REASON_COMPILE_FAILED:
      return absl::StatusCode::kInvalidArgument;
    case v1::ERROR_REASON_UNKNOWN_OBJECT:
    case v1::ERROR_REASON_NO_DEVICE:
    case v1::ERROR_REASON_SESSION_ENDED:
      return absl::StatusCode::kNotFound;
    case v1::ERROR_REASON_OUT_OF_MEMORY:
    case v1::ERROR_REASON_LIMIT_EXCEEDED:
    case v1::ERROR_REASON_QUEUE_FULL:
      return absl::StatusCode::kResourceExhausted;
    case v1::ERROR_REASON_DEVICE_LOST:
    case v1::ERROR_REASON_GATE_FAILED:
    case v1::ERROR_REASON_STREAM_REPLACED:
      return absl::StatusCode::kAborted;
    case v1::ERROR_REASON_TIMEOUT:
    case v1::ERROR_REASON_GATE_EXPIRED:
    case v1::ERROR_REASON_TIME_LIMIT:
      return absl::StatusCode::kDeadlineExceeded;
    case v1::ERROR_REASON_UNSUPPORTED:
      return absl::StatusCode::kUnimplemented;
    case v1::ERROR_REASON_UNAVAILABLE:
    case v1::ERROR_REASON_NO_STREAM:
      return absl::StatusCode::kUnavailable;
    case v1::ERROR_REASON_CANCELLED:
      return absl::StatusCode::kCancelled;
    case v1::ERROR_REASON_UNAUTHENTICATED:
      return absl::StatusCode::kUnauthenticated;
    case v1::ERROR_REASON_PERMISSION_DENIED:
      return absl::StatusCode::kPermissionDenied;
    case v1::ERROR_REASON_OUTCOME_FORGOTTEN:
      return absl::StatusCode::kOutOfRange;
    default:
      return absl::StatusCode::kInternal;
  }
}

v1::ErrorReason NearestReason(absl::StatusCode code) {
  switch (code) {
    case absl::StatusCode::kOk:
      return v1::ERROR_REASON_UNSPECIFIED;
    case absl::StatusCode::kInvalidArgument:
      return v1::ERROR_REASON_INVALID_ARGUMENT;
    case absl::StatusCode::kDeadlineExceeded:
      return v1::ERROR_REASON_TIMEOUT;
    case absl::StatusCode::kCancelled:
      return v1::ERROR_REASON_CANCELLED;
    case absl::StatusCode::kUnavailable:
      return v1::ERROR_REASON_UNAVAILABLE;
    case absl::StatusCode::kUnimplemented:
      return v1::ERROR_REASON_UNSUPPORTED;
    case absl::StatusCode::kResourceExhausted:
      return v1::ERROR_REASON_LIMIT_EXCEEDED;
    default:
      return v1::ERROR_REASON_INTERNAL;
  }
}

bool IsTransient(v1::ErrorReason reason) {
  return reason == v1::ERROR_REASON_QUEUE_FULL || reason == v1::ERROR_REASON_TIMEOUT ||
         reason == v1::ERROR_REASON_UNAVAILABLE || reason == v1::ERROR_REASON_NO_STREAM;
}

}  // namespace

absl::Status MakeError(v1::ErrorDetail detail, std::string_view message) {
  detail.DiscardUnknownFields();
  detail.set_log(Printable(detail.log(), kMaxLogBytes));
  detail.set_device(Printable(detail.device(), kMaxLabelBytes));
  detail.set_command(Printable(detail.command(), kMaxLabelBytes));
  detail.set_call(Printable(detail.call(), kMaxLabelBytes));
  if (IsTransient(detail.reason())) detail.set_retryable(true);
  absl::Status status(CodeOf(detail.reason()), Printable(message, kMaxMessageBytes));
  status.SetPayload(kDetailUrl, absl::Cord(detail.SerializeAsString()));
  return status;
}

absl::Status MakeError(v1::ErrorReason reason, std::string_view message) {
  v1::ErrorDetail detail;
  detail.set_reason(reason);
  return MakeError(std::move(detail), message);
}

v1::ErrorDetail DetailOf(const absl::Status& status) {
  v1::ErrorDetail detail;
  const auto payload = status.GetPayload(kDetailUrl);
  if (!payload || !detail.ParseFromString(*payload))
    detail.set_reason(NearestReason(status.code()));
  return detail;
}

v1::ErrorReason ReasonOf(const absl::Status& status) { return DetailOf(status).reason(); }

absl::Status SystemError(std::string_view call) {
  return Internal(call, " failed: ", std::generic_category().message(errno));
}

absl::Status CompileFailed(std::string_view source_name, std::string_view log) {
  std::string_view summary;
  for (const std::string_view line : absl::StrSplit(log, '\n', absl::SkipWhitespace())) {
    // GNU's linker does not call this an error, and the compiler's own line names no cause.
    const bool is_error = absl::StrContainsIgnoreCase(line, "error") ||
                          absl::StrContains(line, "undefined reference");
    if (is_error || summary.empty()) summary = line;
    if (is_error) break;
  }
  v1::ErrorDetail detail;
  detail.set_reason(v1::ERROR_REASON_COMPILE_FAILED);
  detail.set_log(log);
  return MakeError(std::move(detail), absl::StrCat(source_name, " does not compile: ", summary));
}

absl::Status DriverOutOfMemory(uint64_t required, uint64_t available) {
  v1::ErrorDetail detail;
  detail.set_reason(v1::ERROR_REASON_OUT_OF_MEMORY);
  detail.set_retryable(true);
  detail.mutable_memory()->set_required_bytes(required);
  detail.mutable_memory()->set_available_bytes(available);
  detail.mutable_memory()->set_budget("driver");
  return MakeError(std::move(detail), absl::StrCat("the driver refused ", FormatSize(required),
                                                   ", with ", FormatSize(available), " free"));
}

absl::Status WithContext(const absl::Status& status, std::string_view context) {
  if (status.ok()) return status;
  return MakeError(DetailOf(status), absl::StrCat(context, ": ", status.message()));
}

absl::Status OnDevice(const absl::Status& status, v1::BackendKind backend,
                      std::string_view device) {
  if (status.ok()) return status;
  v1::ErrorDetail detail = DetailOf(status);
  if (!detail.device().empty()) return status;
  detail.set_backend(backend);
  detail.set_device(device);
  const bool named = absl::StrContains(status.message(), device);
  return MakeError(std::move(detail),
                   named ? status.message() : absl::StrCat(status.message(), " on ", device));
}

absl::Status BlameOperation(const absl::Status& status, std::string_view command, uint64_t queue,
                            uint64_t value) {
  v1::ErrorDetail detail = DetailOf(status);
  if (detail.inherited()) return status;
  detail.set_command(command);
  detail.mutable_origin()->set_timeline(queue);
  detail.mutable_origin()->set_value(value);
  return MakeError(std::move(detail),
                   absl::StrCat(command, " ", value, " of queue ", queue, ": ", status.message()));
}

absl::Status BlameCommand(const absl::Status& status, std::string_view command, uint64_t object) {
  if (status.ok()) return status;
  v1::ErrorDetail detail = DetailOf(status);
  if (!detail.command().empty()) return status;
  detail.set_command(command);
  detail.set_object(object);
  return MakeError(std::move(detail), status.message());
}

absl::Status Inherit(const absl::Status& cause) {
  v1::ErrorDetail detail = DetailOf(cause);
  // Work on a lost device may have been running, so "skipped" would be untrue.
  if (detail.inherited() || detail.reason() == v1::ERROR_REASON_DEVICE_LOST ||
      detail.reason() == v1::ERROR_REASON_TIME_LIMIT) {
    return cause;
  }
  detail.set_inherited(true);
  return MakeError(std::move(detail),
                   absl::StrCat("skipped after an earlier failure: ", cause.message()));
}

v1::Error ToProto(const absl::Status& status) {
  v1::Error error;
  error.set_code(static_cast<int>(status.code()));
  error.set_message(Printable(status.message(), kMaxMessageBytes));
  *error.mutable_detail() = DetailOf(status);
  return error;
}

absl::Status FromProto(const v1::Error& error) {
  const absl::Status status = MakeError(error.detail(), error.message());
  if (v1::ErrorReason_IsValid(error.detail().reason()) || error.code() == 0) return status;
  // A reason from a newer daemon: its code still tells the caller what to do.
  absl::Status recoded(static_cast<absl::StatusCode>(error.code()), status.message());
  recoded.SetPayload(kDetailUrl, absl::Cord(DetailOf(status).SerializeAsString()));
  return recoded;
}

}  // namespace acceld

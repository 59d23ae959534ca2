// Typed errors: an absl::Status that carries a v1::ErrorDetail. All functions are thread-safe.
#pragma once

#include <cstdint>
#include <string_view>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "acceld/v1/device.pb.h"
#include "acceld/v1/error.pb.h"

namespace acceld {

// The status code follows from the reason. The message and log are cut to fit a gRPC status.
absl::Status MakeError(v1::ErrorDetail detail, std::string_view message);
absl::Status MakeError(v1::ErrorReason reason, std::string_view message);

// A status made elsewhere gets the reason that is nearest to its code.
v1::ErrorDetail DetailOf(const absl::Status& status);
v1::ErrorReason ReasonOf(const absl::Status& status);

template <typename... Parts>
absl::Status InvalidArgument(const Parts&... parts) {
  return MakeError(v1::ERROR_REASON_INVALID_ARGUMENT, absl::StrCat(parts...));
}
template <typename... Parts>
absl::Status UnknownObject(const Parts&... parts) {
  return MakeError(v1::ERROR_REASON_UNKNOWN_OBJECT, absl::StrCat(parts...));
}
template <typename... Parts>
absl::Status LimitExceeded(const Parts&... parts) {
  return MakeError(v1::ERROR_REASON_LIMIT_EXCEEDED, absl::StrCat(parts...));
}
template <typename... Parts>
absl::Status Unsupported(const Parts&... parts) {
  return MakeError(v1::ERROR_REASON_UNSUPPORTED, absl::StrCat(parts...));
}
template <typename... Parts>
absl::Status Unavailable(const Parts&... parts) {
  return MakeError(v1::ERROR_REASON_UNAVAILABLE, absl::StrCat(parts...));
}
template <typename... Parts>
absl::Status DeviceLost(const Parts&... parts) {
  return MakeError(v1::ERROR_REASON_DEVICE_LOST, absl::StrCat(parts...));
}
template <typename... Parts>
absl::Status Internal(const Parts&... parts) {
  return MakeError(v1::ERROR_REASON_INTERNAL, absl::StrCat(parts...));
}

// Names the call that set errno.
absl::Status SystemError(std::string_view call);
// The message quotes the first error in `log`.
absl::Status CompileFailed(std::string_view source_name, std::string_view log);
// For a driver's own refusal, as opposed to a budget's.
absl::Status DriverOutOfMemory(uint64_t required, uint64_t available);

// Puts "`context`: " before the message.
absl::Status WithContext(const absl::Status& status, std::string_view context);
// Says which device `status` concerns, unless it already does.
absl::Status OnDevice(const absl::Status& status, v1::BackendKind backend, std::string_view device);
// Names operation `value` of `queue` as the origin. An inherited error keeps the origin it has.
absl::Status BlameOperation(const absl::Status& status, std::string_view command, uint64_t queue,
                            uint64_t value);
// Names a command that has no sync point, and the `object` that it failed to create, if any.
absl::Status BlameCommand(const absl::Status& status, std::string_view command,
                          uint64_t object = 0);
// The error of work that did not run because of `cause`.
absl::Status Inherit(const absl::Status& cause);

v1::Error ToProto(const absl::Status& status);
// Never OK, whatever `error` holds.
absl::Status FromProto(const v1::Error& error);

}  // namespace acceld

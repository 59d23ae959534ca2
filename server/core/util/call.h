// What the core needs to know about a client's call that may block.
#pragma once

#include <functional>
#include <string_view>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "acceld/v1/error.pb.h"
#include "base/api/errors.h"
#include "google/protobuf/duration.pb.h"

namespace acceld::core {

struct Call {
  // How often a blocked call looks at `cancelled`.
  static constexpr absl::Duration kCheckInterval = absl::Milliseconds(100);

  absl::Status Check() const {
    if (!cancelled || !cancelled()) return absl::OkStatus();
    return MakeError(v1::ERROR_REASON_CANCELLED, "the call was cancelled");
  }

  // Whether the client has gone, or its deadline has passed. Called with no lock held.
  std::function<bool()> cancelled;
};

// A duration from a client. `fallback` stands in where it is not `present`.
inline absl::StatusOr<absl::Duration> ReadDuration(std::string_view what, bool present,
                                                   const google::protobuf::Duration& value,
                                                   absl::Duration fallback) {
  if (!present) return fallback;
  const absl::Duration duration = absl::Seconds(value.seconds()) + absl::Nanoseconds(value.nanos());
  if (duration >= absl::ZeroDuration()) return duration;
  return InvalidArgument("the ", what, " is ", absl::FormatDuration(duration),
                         ", which is negative");
}

}  // namespace acceld::core

// Durations as the API's messages have them.
#pragma once

#include "absl/time/time.h"
#include "google/protobuf/duration.pb.h"
#include "google/protobuf/util/time_util.h"

namespace acceld::core {

// To the nearest `unit` below.
inline google::protobuf::Duration ToDurationProto(absl::Duration duration,
                                                  absl::Duration unit = absl::Milliseconds(1)) {
  return google::protobuf::util::TimeUtil::NanosecondsToDuration(
      absl::ToInt64Nanoseconds(absl::Trunc(duration, unit)));
}

}  // namespace acceld::core

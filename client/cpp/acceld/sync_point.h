// Sync points and gates.
//
// Like every handle in this library, these are cheap to copy and thread-safe, and the last copy
// releases what it stands for. Errors carry a v1::ErrorDetail: see DetailOf in base/api/errors.h.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string_view>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "acceld/v1/timing.pb.h"

namespace acceld {
namespace internal {
struct Access;
struct PointState;
}  // namespace internal

inline constexpr absl::Duration kDefaultTimeout = absl::Seconds(10);

// The end of one operation. A default-constructed one has succeeded.
class SyncPoint {
 public:
  // The outcome, or ERROR_REASON_TIMEOUT, which cancels nothing. Returning a failure lets its
  // queue run new work again.
  absl::Status Wait(absl::Duration timeout = kDefaultTimeout) const;
  // The outcome if it is known by now. It never waits for the device.
  std::optional<absl::Status> Poll() const;
  // Waits, and then tells when an operation that was timed ran.
  absl::StatusOr<v1::Timing> Timing(absl::Duration timeout = kDefaultTimeout) const;

 private:
  friend struct internal::Access;
  std::shared_ptr<const internal::PointState> state_;
};

// The points may be of any devices of one session. WaitAll fails as soon as one of them does.
absl::Status WaitAll(std::span<const SyncPoint> points, absl::Duration timeout = kDefaultTimeout);
// The index of the first point that has ended, or its error.
absl::StatusOr<size_t> WaitAny(std::span<const SyncPoint> points,
                               absl::Duration timeout = kDefaultTimeout);

// A sync point that the client decides, once. It fails if that has not happened by its deadline.
class Gate {
 public:
  const SyncPoint& point() const { return point_; }

  absl::Status Signal() const;
  absl::Status Fail(std::string_view reason) const;
  // The gate ends as `work` does.
  absl::Status Bind(const SyncPoint& work) const;

 private:
  friend struct internal::Access;
  explicit Gate(SyncPoint point) : point_(std::move(point)) {}

  SyncPoint point_;
};

}  // namespace acceld

// GoogleTest assertions for statuses and typed errors.
#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <stdexcept>
#include <string>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "acceld/v1/error.pb.h"
#include "base/api/errors.h"

namespace acceld::test {

inline absl::Status StatusOf(const absl::Status& status) { return status; }
template <typename T>
absl::Status StatusOf(const absl::StatusOr<T>& result) {
  return result.status();
}

// Whether `result` is an error of that reason whose message has every one of `parts`.
template <typename Result, typename... Parts>
::testing::AssertionResult Fails(const Result& result, v1::ErrorReason reason,
                                 const Parts&... parts) {
  const absl::Status status = StatusOf(result);
  const std::string message(status.message());
  if (!status.ok() && ReasonOf(status) == reason &&
      ((message.find(parts) != std::string::npos) && ...)) {
    return ::testing::AssertionSuccess();
  }
  return ::testing::AssertionFailure()
         << "got " << v1::ErrorReason_Name(ReasonOf(status)) << ": " << message;
}

template <typename Result, typename... Parts>
::testing::AssertionResult IsInvalid(const Result& result, const Parts&... parts) {
  return Fails(result, v1::ERROR_REASON_INVALID_ARGUMENT, parts...);
}

inline ::testing::AssertionResult IsOk(const absl::Status& status) {
  return status.ok() ? ::testing::AssertionSuccess()
                     : ::testing::AssertionFailure() << status.message();
}

// Thrown by Must, and reported by GoogleTest as the test's failure.
[[noreturn]] inline void Abort(const absl::Status& status) {
  throw std::runtime_error(std::string(status.message()));
}

// The value, for set-up that the test cannot go on without.
template <typename T>
T Must(absl::StatusOr<T> result) {
  if (!result.ok()) Abort(result.status());
  return *std::move(result);
}
inline void Must(const absl::Status& status) {
  if (!status.ok()) Abort(status);
}

}  // namespace acceld::test

#define EXPECT_OK(expression) \
  EXPECT_TRUE(::acceld::test::IsOk(::acceld::test::StatusOf(expression)))
#define ASSERT_OK(expression) \
  ASSERT_TRUE(::acceld::test::IsOk(::acceld::test::StatusOf(expression)))

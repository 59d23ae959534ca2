#include "base/api/errors.h"

#include <gtest/gtest.h>

#include "absl/status/status.h"
#include "acceld/v1/device.pb.h"
#include "acceld/v1/error.pb.h"

namespace acceld {
namespace {

TEST(Errors, DetailSurvivesTheWireAndInheritance) {
  const absl::Status cause = OnDevice(BlameOperation(InvalidArgument("too big"), "copy", 3, 17),
                                      v1::BACKEND_KIND_CPU, "cpu:0");
  EXPECT_EQ(cause.message(), "copy 17 of queue 3: too big on cpu:0");
  const absl::Status skipped =
      FromProto(ToProto(BlameOperation(Inherit(Inherit(cause)), "fill", 4, 1)));
  EXPECT_EQ(skipped.message(),
            "skipped after an earlier failure: copy 17 of queue 3: too big on cpu:0");
  EXPECT_EQ(skipped.code(), absl::StatusCode::kInvalidArgument);
  EXPECT_EQ(DetailOf(skipped).origin().value(), 17U);
  EXPECT_FALSE(FromProto(v1::Error()).ok());
}

}  // namespace
}  // namespace acceld

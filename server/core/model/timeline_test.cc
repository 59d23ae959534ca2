#include "server/core/model/timeline.h"

#include <gtest/gtest.h>

#include <cstddef>
#include <cstdint>
#include <random>
#include <vector>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "acceld/v1/error.pb.h"
#include "base/api/errors.h"
#include "tests/support/matchers.h"

namespace acceld::core {
namespace {

absl::Status ErrorOf(uint64_t value) {
  return BlameOperation(InvalidArgument("it is wrong"), "launch", /*queue=*/1, value);
}

TEST(Timeline, GivesEachValueItsOwnOutcome) {
  for (uint32_t seed = 0; seed < 100; ++seed) {
    SCOPED_TRACE(seed);
    std::mt19937 random(seed);
    Timeline timeline;
    std::vector<absl::Status> outcomes;
    absl::Status cause = ErrorOf(0);
    for (uint64_t value = 1; value <= 300; ++value) {
      ASSERT_EQ(timeline.Submit(), value);
      ASSERT_FALSE(timeline.Outcome(value).has_value());
      const uint32_t choice = random() % 4;
      if (choice == 0) cause = ErrorOf(value);
      outcomes.push_back(choice == 0 ? cause : choice == 1 ? absl::OkStatus() : Inherit(cause));
      if (outcomes.back().ok()) {
        timeline.Advance(value);
      } else {
        timeline.Fail(value, outcomes.back(), /*caller=*/value / 7);
      }
    }
    std::vector<absl::Status> listed(outcomes.size());
    for (const Timeline::Failure& run : timeline.FailuresAfter(0)) {
      for (uint64_t value = run.first; value <= run.last; ++value) {
        listed[value - 1] = run.ErrorAt(value);
        ASSERT_EQ(run.caller, value / 7);
      }
    }
    ASSERT_EQ(listed, outcomes);
    for (uint64_t value = 1; value <= outcomes.size(); ++value)
      ASSERT_EQ(timeline.Outcome(value), outcomes[value - 1]) << value;
  }
}

TEST(Timeline, ALossIsForGoodButKeepsEarlierResults) {
  Timeline timeline;
  timeline.Advance(timeline.Submit());
  timeline.Submit();
  timeline.Lose(DeviceLost("gone"));
  EXPECT_EQ(timeline.Outcome(1), absl::OkStatus());
  EXPECT_EQ(timeline.Outcome(2), DeviceLost("gone"));
  EXPECT_EQ(timeline.Outcome(timeline.Submit()), DeviceLost("gone"));
}

TEST(Timeline, CountsForgottenFailuresAndNeverGivesThemAsSuccess) {
  Timeline timeline;
  for (size_t i = 0; i < 20'000; ++i) {
    timeline.Advance(timeline.Submit());
    const uint64_t value = timeline.Submit();
    timeline.Fail(value, ErrorOf(value));
  }
  const uint64_t last = timeline.FailuresAfter(0).front().last;
  EXPECT_TRUE(test::Fails(timeline.Outcome(2).value_or(absl::OkStatus()),
                          v1::ERROR_REASON_OUTCOME_FORGOTTEN,
                          absl::StrCat(last / 2, " of the queue's first ", last)));
  EXPECT_EQ(timeline.Outcome(timeline.ended()), ErrorOf(timeline.ended()));
}

}  // namespace
}  // namespace acceld::core

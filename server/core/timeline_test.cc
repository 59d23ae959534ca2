#include "server/core/timeline.h"

#include <random>
#include <vector>

#include "tests/support/matchers.h"

namespace acceld::core {
namespace {

// The same rules, kept as one entry for each operation.
struct Model {
  struct Entry {
    bool ran = false;
    // The value whose failure this one has; 0 for none.
    uint64_t cause = 0;
  };

  uint64_t Ended() const {
    return std::ranges::find_if(entries, [](const Entry& e) { return !e.ran && e.cause == 0; }) -
           entries.begin();
  }

  std::vector<Entry> entries;
  uint64_t halt = 0;
};

absl::Status ErrorOf(uint64_t value) { return InvalidArgument("failure <", value, ">"); }

void Step(std::mt19937& random, Timeline& timeline, Model& model) {
  const uint64_t ended = model.Ended();
  // Operations at or after the halt never reach a worker, so it says nothing of them.
  const uint64_t runnable = model.halt != 0 ? model.halt - 1 : model.entries.size();
  const uint64_t pending = runnable > ended ? ended + 1 + random() % (runnable - ended) : 0;
  const uint32_t choice = random() % 10;
  if (choice < 5) {
    model.entries.push_back({.cause = model.halt});
    ASSERT_EQ(timeline.Submit(), model.entries.size());
  } else if (choice < 7 && pending != 0) {
    for (uint64_t i = ended; i < pending; ++i) model.entries[i].ran = true;
    timeline.Advance(pending);
  } else if (choice == 7 && pending != 0) {
    for (uint64_t i = pending - 1; i < model.entries.size(); ++i) model.entries[i].cause = pending;
    model.halt = pending;
    timeline.Fail(pending, ErrorOf(pending));
  } else {
    const uint64_t seen =
        model.entries.size() - random() % std::min<size_t>(model.entries.size() + 1, 8);
    const bool lifts = model.halt != 0 && model.halt <= std::min(seen, ended);
    if (lifts) model.halt = 0;
    ASSERT_EQ(timeline.Resume(seen), lifts);
  }
}

TEST(Timeline, AgreesWithItsModelAndEndsEachPointOnce) {
  for (uint32_t seed = 0; seed < 100; ++seed) {
    SCOPED_TRACE(seed);
    std::mt19937 random(seed);
    Timeline timeline;
    Model model;
    // What a stream was told of each point, when it ended.
    std::vector<absl::Status> told;
    for (int step = 0; step < 300; ++step) {
      ASSERT_NO_FATAL_FAILURE(Step(random, timeline, model));
      ASSERT_EQ(timeline.ended(), model.Ended());
      ASSERT_EQ(timeline.halted(), model.halt != 0);
      ASSERT_FALSE(timeline.Outcome(timeline.ended() + 1).has_value());
      const uint64_t after = told.size();
      told.resize(timeline.ended());
      timeline.ForEachFailure(after, [&](uint64_t first, uint64_t last, const absl::Status& error) {
        for (uint64_t value = first; value <= last; ++value)
          told.at(value - 1) = value == first ? error : Inherit(error);
      });
    }
    for (uint64_t value = 1; value <= timeline.ended(); ++value) {
      const uint64_t cause = model.entries[value - 1].cause;
      absl::Status expected;
      if (cause != 0) expected = cause == value ? ErrorOf(cause) : Inherit(ErrorOf(cause));
      ASSERT_EQ(timeline.Outcome(value), expected) << value;
      ASSERT_EQ(told[value - 1], expected) << value;
    }
  }
}

TEST(Timeline, ALossIsForGoodButKeepsEarlierResults) {
  Timeline timeline;
  timeline.Advance(timeline.Submit());
  timeline.Submit();
  timeline.Lose(DeviceLost("gone"));
  EXPECT_EQ(timeline.UnseenFailure(), 2U);
  EXPECT_FALSE(timeline.Resume(2));
  EXPECT_FALSE(timeline.UnseenFailure().has_value());
  EXPECT_EQ(timeline.Outcome(1), absl::OkStatus());
  EXPECT_EQ(timeline.Outcome(timeline.Submit()), DeviceLost("gone"));
}

TEST(Timeline, AForgottenFailureNeverReadsAsSuccess) {
  Timeline timeline;
  for (size_t i = 0; i < 3 * Timeline::kKeptFailures; ++i) {
    const uint64_t value = timeline.Submit();
    timeline.Fail(value, ErrorOf(value));
    ASSERT_TRUE(timeline.Resume(value));
  }
  EXPECT_TRUE(test::Fails(timeline.Outcome(1).value_or(absl::OkStatus()),
                          v1::ERROR_REASON_OUTCOME_FORGOTTEN));
  EXPECT_EQ(timeline.Outcome(timeline.ended()), ErrorOf(timeline.ended()));
}

}  // namespace
}  // namespace acceld::core

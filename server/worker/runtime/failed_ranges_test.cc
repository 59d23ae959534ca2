#include "server/worker/runtime/failed_ranges.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <random>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "base/api/cause.h"
#include "base/api/errors.h"
#include "base/bytes.h"
#include "server/protocol/wire.h"
#include "tests/support/matchers.h"

namespace acceld::worker {
namespace {

using Mode = wire::Access::Mode;
using wire::Refusal;

constexpr BufferId kX{1};
constexpr BufferId kY{2};
constexpr ProgramId kProgram{3};
constexpr uint64_t kQueue = 9;
constexpr uint64_t kSize = 64;

std::string Access(BufferId buffer, Mode mode, uint64_t offset = 0, uint64_t size = kSize) {
  return std::string(BytesOf(wire::Access{{buffer, offset, size}, mode}));
}

class Failures : public testing::Test {
 protected:
  // Returns its cause.
  CauseId Fail(const std::string& accesses, uint64_t caller, Refusal refusal = Refusal::kNone) {
    const wire::Submitter submitter{caller, ++sequence_};
    const auto failure = ranges_.MakeFailure(
        BlameOperation(InvalidArgument("no"), "launch", kQueue, sequence_), submitter, refusal);
    ranges_.Mark(accesses, failure);
    ranges_.NoteOnQueue(TimelineId{kQueue}, failure);
    return {kQueue, sequence_};
  }
  absl::Status Run(const std::string& accesses, uint64_t caller = 1) {
    return Run({accesses}, {caller, ++sequence_});
  }
  absl::Status Run(const std::vector<std::string_view>& steps, const wire::Submitter& submitter) {
    return ranges_.Admit(steps, submitter, /*for_client=*/false);
  }
  bool Readable(BufferId buffer) { return Run(Access(buffer, Mode::kRead)).ok(); }
  void Tell(CauseId cause, uint64_t caller, bool waited = false) {
    ranges_.Acknowledge({cause, {caller, sequence_}, waited});
  }

  FailedRanges ranges_{[](BufferId) { return true; }};
  uint64_t sequence_ = 0;
};

class RandomFailures : public Failures, public testing::WithParamInterface<uint32_t> {};
INSTANTIATE_TEST_SUITE_P(Seeds, RandomFailures, testing::Range(0U, 4U));

TEST_P(RandomFailures, AgreeWithAModelOfEachByte) {
  std::mt19937 random(GetParam());
  std::array<bool, kSize> failed{};
  for (int step = 0; step < 5000; ++step) {
    const uint64_t offset = random() % kSize;
    const uint64_t size = random() % std::min<uint64_t>(kSize - offset + 1, 12);
    const auto bytes = std::span(failed).subspan(offset, size);
    if (const uint32_t choice = random() % 4; choice == 0) {
      Fail(Access(kX, Mode::kModify, offset, size), 1);
      std::ranges::fill(bytes, true);
    } else if (choice == 1) {
      ASSERT_OK(Run(Access(kX, Mode::kOverwrite, offset, size)));
      std::ranges::fill(bytes, false);
    } else {
      ASSERT_EQ(Run(Access(kX, choice == 2 ? Mode::kRead : Mode::kModify, offset, size)).ok(),
                std::ranges::count(bytes, true) == 0);
    }
  }
  ASSERT_OK(Run(Access(kX, Mode::kOverwrite)));
  EXPECT_TRUE(ranges_.empty());
}

TEST_F(Failures, LetOnlyACallerWhoWasToldWriteInPlace) {
  const CauseId cause = Fail(Access(kX, Mode::kRead) + Access(kY, Mode::kModify), 1);
  EXPECT_TRUE(Readable(kX));
  Tell(cause, 1, /*waited=*/true);
  EXPECT_EQ(CauseId::Of(Run(Access(kY, Mode::kRead), 1)), cause);
  EXPECT_EQ(CauseId::Of(Run(Access(kY, Mode::kModify), 2)), cause);
  ASSERT_OK(Run(Access(kY, Mode::kModify), 1));
  EXPECT_TRUE(Readable(kY));
}

TEST_F(Failures, LetACallerWhoWasToldReadWhatTheSameOperationWrites) {
  const std::string read = Access(kX, Mode::kRead);
  const std::string head = Access(kX, Mode::kOverwrite, 0, 8);
  const std::string tail = Access(kX, Mode::kModify, 8, kSize - 8);
  const CauseId cause = Fail(head + tail, 1);
  EXPECT_FALSE(Run({read, head, tail}, {1, ++sequence_}).ok());
  Tell(cause, 1);
  EXPECT_FALSE(Run({read, head}, {1, ++sequence_}).ok());
  EXPECT_OK(Run({read, head, tail}, {1, ++sequence_}));
  EXPECT_TRUE(ranges_.empty());
}

TEST_F(Failures, StopWorkThatWasSubmittedBeforeItsCallerWasTold) {
  const CauseId cause = Fail(Access(kY, Mode::kModify), 1, Refusal::kInvalid);
  const wire::Submitter pending{1, ++sequence_};
  Tell(cause, 1, /*waited=*/true);
  EXPECT_FALSE(Run({Access(kY, Mode::kModify)}, pending).ok());
}

TEST_F(Failures, NeedTellingAgainAfterMoreWorkWasSkipped) {
  const CauseId cause = Fail(Access(kX, Mode::kModify), 1);
  Tell(cause, 1);
  const absl::Status skipped = Run(Access(kX, Mode::kRead));
  ranges_.Mark(Access(kY, Mode::kModify),
               ranges_.MakeFailure(skipped, {1, sequence_}, Refusal::kNone));
  EXPECT_FALSE(Run(Access(kY, Mode::kModify)).ok());
}

TEST_F(Failures, OfARefusalEndWhenItsSubmitterHasWaitedForIt) {
  const CauseId cause = Fail(Access(kY, Mode::kModify), 1, Refusal::kInvalid);
  Tell(cause, 2, /*waited=*/true);
  Tell(cause, 1);
  EXPECT_FALSE(Readable(kY));
  Tell(cause, 1, /*waited=*/true);
  EXPECT_TRUE(Readable(kY));
}

TEST_F(Failures, OfARefusalEndWithTheCorrectedCall) {
  Tell(Fail(Access(kX, Mode::kModify) + Access(kY, Mode::kModify), 1, Refusal::kInvalid), 1);
  ASSERT_OK(Run(Access(kY, Mode::kOverwrite, 0, 8)));
  EXPECT_TRUE(Readable(kX));
  EXPECT_TRUE(Readable(kY));
}

TEST_F(Failures, AreNotHiddenByALaterRefusal) {
  Fail(Access(kX, Mode::kModify), 1);
  Fail(Access(kY, Mode::kModify), 2, Refusal::kInvalid);
  Tell(Fail(Access(kX, Mode::kModify) + Access(kY, Mode::kModify), 1, Refusal::kInvalid), 1, true);
  EXPECT_FALSE(Readable(kX));
  EXPECT_FALSE(Readable(kY));
}

TEST_F(Failures, ReachVariablesAndExposedBuffers) {
  const BufferId program{static_cast<uint64_t>(kProgram)};
  ranges_.Expose(kY);
  Fail(Access(program, Mode::kVariables), 1);
  ranges_.AddVariable(kProgram, kX);
  EXPECT_FALSE(Readable(kX));
  EXPECT_TRUE(Readable(kY));
  const CauseId cause = Fail(Access(program, Mode::kVariablesAndExposed), 1);
  EXPECT_FALSE(Readable(kY));
  Tell(cause, 1);
  ASSERT_OK(Run(Access(program, Mode::kVariablesAndExposed)));
  EXPECT_TRUE(ranges_.empty());
}

TEST_F(Failures, FailTheirOwnCallersBarriersUntilTold) {
  const CauseId cause = Fail("", 1);
  EXPECT_OK(ranges_.AdmitBarrier(TimelineId{kQueue}, {2, ++sequence_}));
  EXPECT_EQ(CauseId::Of(ranges_.AdmitBarrier(TimelineId{kQueue}, {1, ++sequence_})), cause);
  Tell(cause, 1);
  EXPECT_OK(ranges_.AdmitBarrier(TimelineId{kQueue}, {1, ++sequence_}));
}

}  // namespace
}  // namespace acceld::worker

// The worker runtime as the daemon sees it: wire messages go in, and replies come out.
#include "server/worker/runtime/executor.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "acceld/v1/device.pb.h"
#include "acceld/v1/error.pb.h"
#include "base/api/cause.h"
#include "base/api/errors.h"
#include "base/text.h"
#include "server/protocol/wire.h"
#include "server/worker/runtime/testing/executor_fixture.h"
#include "server/worker/runtime/testing/fake_device.h"
#include "tests/support/matchers.h"

namespace acceld::worker {
namespace {

using test::Fails;
using test::Must;

CauseId CauseAt(wire::Point point) { return {static_cast<uint64_t>(point.queue), point.value}; }

using Queues = ExecutorFixture;

TEST_F(Queues, OperationsRunInOrderAndAreReportedOnlyOnceTheyHaveFinished) {
  const wire::Range number = Allocate();
  for (const uint32_t digit : {1, 2, 3}) Submit(kQueue, Append(number, digit));
  Must(executor_->Poll());
  EXPECT_EQ(replies_.ended[kQueue], 0U);
  EXPECT_TRUE(executor_->IsBusy());
  device_.Run();
  EXPECT_TRUE(Must(executor_->Poll()));
  EXPECT_EQ(replies_.ended[kQueue], 3U);
  EXPECT_FALSE(executor_->IsBusy());
  EXPECT_FALSE(Must(executor_->Poll()));
  EXPECT_EQ(Word(number), 123U);
}

TEST_F(Queues, CoalescedOperationsShareOneSignal) {
  const wire::Range number = Allocate();
  Settle();
  const uint64_t before = device_.counts().signals;
  for (const uint32_t digit : {4, 5, 6}) Submit(kQueue, Append(number, digit), {.coalesce = true});
  Settle();
  EXPECT_EQ(device_.counts().signals, before + 1);
  EXPECT_EQ(Word(number), 456U);
}

TEST_F(Queues, WaitsOrderTheWorkOfTwoQueuesInBothDirections) {
  const wire::Range number = Allocate();
  wire::Point last = Submit(kOlderQueue, Append(number, 1), {.coalesce = true});
  for (const uint32_t digit : {2, 3, 4, 5}) {
    last = Submit(digit % 2 == 0 ? kQueue : kOlderQueue, Append(number, digit),
                  {.waits = {last}, .coalesce = true});
  }
  EXPECT_EQ(Word(number), 12345U);
}

TEST_F(Queues, ProgressIsReportedEvery50MillisecondsWhileRequestsKeepComing) {
  const wire::Range number = Allocate();
  Submit(kQueue, Append(number, 1));
  device_.Run();
  clock_.nanos += 49'000'000;
  Submit(kQueue, Append(number, 2));
  EXPECT_EQ(replies_.ended[kQueue], 0U);
  clock_.nanos += 1'000'000;
  Submit(kQueue, Append(number, 3));
  EXPECT_EQ(replies_.ended[kQueue], 1U);
}

TEST_F(Queues, ATimingHasTheDevicesDurationAndLiesBetweenTheRequestAndTheReport) {
  const wire::Range number = Allocate();
  const int64_t submitted = clock_.nanos;
  const wire::Point first = Submit(kQueue, Append(number, 1), {.timed = true});
  const wire::Point second = Submit(kQueue, Append(number, 2), {.timed = true});
  Submit(kQueue, Launch(FakeDevice::kRefused, number), {.timed = true});
  clock_.nanos += 10 * FakeDevice::kKernelNanos;
  Settle();
  EXPECT_EQ(replies_.timings.size(), 2U);
  int64_t earliest = submitted;
  for (const wire::Point point : {first, second}) {
    const wire::Timed timed = replies_.timings.at(Replies::KeyOf(point));
    EXPECT_GE(timed.start_nanos, earliest);
    EXPECT_EQ(timed.end_nanos - timed.start_nanos, FakeDevice::kKernelNanos);
    earliest = timed.end_nanos;
  }
  EXPECT_LE(earliest, clock_.nanos);
}

using Operations = ExecutorFixture;

TEST_F(Operations, AReadHasTheBytesAtItsPlaceInTheQueue) {
  const wire::Range number = Allocate();
  std::vector<wire::Point> reads;
  for (const uint32_t digit : {7, 8}) {
    Submit(kQueue, Append(number, digit));
    reads.push_back(Submit(kQueue, Read(number)));
  }
  Settle();
  EXPECT_EQ(replies_.reads.at(Replies::KeyOf(reads[0])), Encode(7U));
  EXPECT_EQ(replies_.reads.at(Replies::KeyOf(reads[1])), Encode(78U));
}

TEST_F(Operations, ManyLargeUpdatesAndReadsInFlightKeepTheirOwnBytes) {
  const wire::Range buffer = Allocate(wire::kMaxInlineBytes);
  for (int round = 0; round < 2; ++round) {
    std::map<char, wire::Point> reads;
    for (char letter = 'a'; letter <= 'p'; ++letter) {
      Submit(kQueue, Write(Kind::kUpdate, buffer, std::string(buffer.size, letter)));
      reads[letter] = Submit(kQueue, Read(buffer));
    }
    Settle();
    for (const auto& [letter, read] : reads)
      EXPECT_TRUE(replies_.reads.at(Replies::KeyOf(read)) == std::string(buffer.size, letter));
  }
}

TEST_F(Operations, AFillRepeatsItsPatternAtAnyOffsetAndTouchesNothingElse) {
  for (const std::string pattern : {"a", "ab", "abcd", "abcdefgh"}) {
    for (const uint64_t offset : {0, 1, 2, 3}) {
      for (const uint64_t repeats : {1, 3, 1500}) {
        const uint64_t size = repeats * pattern.size();
        const wire::Range buffer = Allocate(size + 8);
        Submit(kQueue, Write(Kind::kFill, {buffer.buffer, offset, size}, pattern));
        std::string expected(buffer.size, '\0');
        for (uint64_t i = 0; i < size; ++i) expected[offset + i] = pattern[i % pattern.size()];
        EXPECT_TRUE(Contents(buffer) == expected) << pattern << " " << offset << " " << repeats;
      }
    }
  }
}

TEST_F(Operations, TransfersPassThroughStagingWhetherOrNotTheDeviceImportsIt) {
  for (const bool imports : {true, false}) {
    device_.options().imports_host_memory = imports;
    Start();
    const wire::Range buffer = Allocate(4);
    std::ranges::fill(staging_, '-');
    std::ranges::copy(std::string("data"), staging_.begin() + 100);
    Submit(wire::kTransferQueue, {Kind::kUpload, Encode(wire::Transfer{buffer, 100})});
    EXPECT_OK(Outcome(
        Submit(wire::kTransferQueue, {Kind::kDownload, Encode(wire::Transfer{buffer, 200})})));
    EXPECT_EQ(std::string(&staging_[199], 6), "-data-") << imports;
  }
}

using Failures = ExecutorFixture;

TEST_F(Failures, WorkThatNeedsAFailedOutputFailsWithItsCauseAndOtherWorkRuns) {
  const wire::Range failed = Allocate();
  const wire::Range copy = Allocate();
  const wire::Range unrelated = Allocate();
  const wire::Point refused = Submit(kQueue, Launch(FakeDevice::kRefused, failed));
  const wire::Point reader = Submit(kQueue, Copy(failed, copy));
  const wire::Point indirect = Submit(kQueue, Read(copy));
  Submit(kQueue, Append(unrelated, 9));
  for (const wire::Point point : {refused, reader, indirect}) {
    EXPECT_TRUE(Fails(Outcome(point), v1::ERROR_REASON_INTERNAL, "the driver refuses"));
    EXPECT_EQ(CauseId::Of(Outcome(point)), CauseAt(refused));
  }
  EXPECT_THAT(replies_.reads, testing::IsEmpty());
  EXPECT_EQ(Word(unrelated), 9U);
}

TEST_F(Failures, AnOperationThatWaitsForARefusedOneDoesNotRun) {
  const wire::Range number = Allocate();
  const wire::Point refused = Submit(kOlderQueue, {}, {.error = InvalidArgument("too large")});
  const wire::Point waiter = Submit(kQueue, Append(number, 5), {.waits = {refused}});
  EXPECT_TRUE(test::IsInvalid(Outcome(waiter), "too large"));
  Submit(kQueue, {Kind::kRecover, "", {{number, Mode::kOverwrite}}});
  EXPECT_EQ(Word(number), 0U);
}

TEST_F(Failures, ABarrierFailsUntilItsCallerHasBeenTold) {
  const wire::Point refused = Submit(kQueue, Launch(FakeDevice::kRefused, Allocate()));
  EXPECT_EQ(CauseId::Of(Outcome(Submit(kQueue, {}))), CauseAt(refused));
  Send(wire::Acknowledge{CauseAt(refused), {.caller = 1, .sequence = 3}, /*waited=*/0});
  EXPECT_OK(Outcome(Submit(kQueue, {})));
}

TEST_F(Failures, AFailedAllocationIsReportedAndFailsWhatUsesIt) {
  device_.options().capacity = kMiB;
  const wire::Range buffer = Allocate(2 * kMiB);
  const absl::Status use = Outcome(Submit(kQueue, Append(buffer, 1)));
  EXPECT_TRUE(absl::IsResourceExhausted(replies_.failed_allocations.at(buffer.buffer)));
  EXPECT_EQ(CauseId::Of(use), CauseId{static_cast<uint64_t>(buffer.buffer)});
  Send(wire::Free{buffer.buffer});
  Settle();
  EXPECT_EQ(replies_.memory.frees, 1U);
}

TEST_F(Failures, AFaultLosesTheDeviceAndIsTheLastReply) {
  Submit(kQueue, Launch(FakeDevice::kFaulting, Allocate()));
  device_.Run();
  const absl::Status cause = executor_->Poll().status();
  ASSERT_TRUE(Fails(cause, v1::ERROR_REASON_DEVICE_LOST));
  executor_->ReportLoss(cause);
  EXPECT_TRUE(Fails(replies_.lost, v1::ERROR_REASON_DEVICE_LOST, "a fault"));
  EXPECT_EQ(replies_.ended[kQueue], 0U);
}

class Pool : public ExecutorFixture {
 protected:
  auto Overhead() {
    Settle();
    return replies_.memory.overheads[v1::MEMORY_TYPE_DEVICE_LOCAL];
  }
};

TEST_F(Pool, MemoryFromTheDriverIsZeroedEvenIfTheClientDoesNotAsk) {
  for (const auto type : {v1::MEMORY_TYPE_DEVICE_LOCAL, v1::MEMORY_TYPE_HOST_VISIBLE}) {
    for (const uint64_t size : {uint64_t{1000}, kMiB}) {
      const wire::Range buffer = Allocate(size, /*zero=*/false, type);
      EXPECT_EQ(Contents({buffer.buffer, size - 1000, 1000}), std::string(1000, '\0'));
    }
  }
}

TEST_F(Pool, FreedMemoryIsReusedAndZeroedOnlyOnRequest) {
  for (const bool zero : {false, true}) {
    const wire::Range first = Allocate();
    Submit(kQueue, Append(first, 7));
    ASSERT_EQ(Word(first), 7U);
    Send(wire::Free{first.buffer});
    const uint64_t allocations = device_.counts().allocations;
    const wire::Range second = Allocate(first.size, zero);
    EXPECT_EQ(device_.counts().allocations, allocations);
    Submit(kQueue, Append(second, 1));
    EXPECT_EQ(Word(second), zero ? 1U : 71U);
  }
}

TEST_F(Pool, SmallBuffersShareAllocationsAndEveryByteIsReported) {
  constexpr uint64_t kCount = 1000;
  constexpr uint64_t kSize = 100;
  const FakeDevice::Counts before = device_.counts();
  for (uint64_t i = 0; i < kCount; ++i) Allocate(kSize);
  EXPECT_LT(device_.counts().allocations - before.allocations, 20U);
  EXPECT_EQ(kCount * kSize + Overhead().padding_bytes + Overhead().idle_bytes,
            device_.counts().live_bytes - before.live_bytes);
}

TEST_F(Pool, TrimmingReturnsIdleMemoryAndKeepsLiveBuffers) {
  const wire::Range live = Allocate();
  Submit(kQueue, Append(live, 3));
  const uint64_t before = device_.counts().live_bytes;
  Send(wire::Free{Allocate(kMiB).buffer});
  EXPECT_EQ(Overhead().idle_bytes, kMiB);
  EXPECT_EQ(device_.counts().live_bytes, before + kMiB);
  Send(wire::Trim{});
  EXPECT_EQ(Overhead().idle_bytes, 0U);
  EXPECT_EQ(device_.counts().live_bytes, before);
  EXPECT_EQ(Word(live), 3U);
}

TEST_F(Pool, IdleMemoryIsReturnedWhenTheDriverRunsOut) {
  device_.options().capacity = 4 * kMiB;
  Send(wire::Free{Allocate(2 * kMiB).buffer});
  Allocate(3 * kMiB);
  EXPECT_EQ(Overhead().idle_bytes, 0U);
  EXPECT_THAT(replies_.failed_allocations, testing::IsEmpty());
}

// The parameter is whether the device's own graphs are used.
class Graphs : public ExecutorFixture, public testing::WithParamInterface<bool> {
 protected:
  using Nodes = std::map<uint16_t, TestOperation>;

  static constexpr GraphId kGraph{1};

  static std::string EncodeNodes(const Nodes& nodes) {
    std::string bytes;
    for (const auto& [index, node] : nodes) {
      bytes += Encode(wire::Node{index, node.kind, static_cast<uint32_t>(node.body.size()),
                                 static_cast<uint32_t>(node.accesses.size())});
      bytes += node.body + EncodeAll(node.accesses);
    }
    return bytes;
  }

  void SetUp() override { Start(GetParam()); }
  void Create(const Nodes& nodes) { Send(wire::CreateGraph{kGraph}, EncodeNodes(nodes)); }
  wire::Point Replay(const Nodes& patches = {}) {
    return Submit(kQueue, {Kind::kReplay, Encode(kGraph) + EncodeNodes(patches)});
  }
};

INSTANTIATE_TEST_SUITE_P(Native, Graphs, testing::Bool());

TEST_P(Graphs, APatchAppliesToOneReplayOnly) {
  const wire::Range number = Allocate();
  Create({{0, Append(number, 1)}, {1, Append(number, 2)}});
  Replay();
  Replay({{1, Append(number, 7)}});
  Replay({{0, Append(number, 8)}});
  Replay();
  EXPECT_EQ(Word(number), 12'17'82'12U);
  EXPECT_EQ(device_.counts().graph_runs, GetParam() ? 4U : 0U);
}

TEST_P(Graphs, ALibraryCallRunsInItsPlaceAmongTheNodes) {
  const wire::Range factor = Allocate();
  const wire::Range product = Allocate();
  Create({{0, Append(factor, 9)},
          {1, {Kind::kGemm, Encode(wire::Gemm{factor, factor, product, {}})}},
          {2, Append(product, 5)}});
  Replay();
  EXPECT_EQ(Word(product), 815U);
}

TEST_P(Graphs, ANodeThatFailsIsNamedAndFailsTheOutputsOfAllNodes) {
  const wire::Range first = Allocate();
  const wire::Range second = Allocate();
  Create({{0, Append(first, 1)}, {1, Append(second, 2)}});
  const wire::Point replay = Replay({{1, Launch(FakeDevice::kRefused, second)}});
  EXPECT_TRUE(Fails(Outcome(replay), v1::ERROR_REASON_INTERNAL, "node 1"));
  for (const wire::Range output : {first, second})
    EXPECT_EQ(CauseId::Of(Outcome(Submit(kQueue, Read(output)))), CauseAt(replay));
}

}  // namespace
}  // namespace acceld::worker

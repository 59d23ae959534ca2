// Sync points, dependencies, gates, and how failures spread.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <array>
#include <cstddef>
#include <cstdint>
#include <thread>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "absl/time/time.h"
#include "acceld/buffer.h"
#include "acceld/client.h"
#include "acceld/device.h"
#include "acceld/program.h"
#include "acceld/sync_point.h"
#include "acceld/v1/error.pb.h"
#include "base/api/errors.h"
#include "tests/e2e/daemon_test.h"
#include "tests/support/fixtures.h"
#include "tests/support/matchers.h"

namespace acceld::test {
namespace {

class Sync : public DaemonTest {
 protected:
  void SetUp() override {
    Start({"--backend_option=dummy.devices=2", "--max_queued_commands=500"});
    session_ = NewSession();
    devices_ = {Must(session().OpenDevice("dummy:0")), Must(session().OpenDevice("dummy:1"))};
  }

  const Session& session() const { return *session_; }
  const Device& device(int index = 0) const { return devices_[index]; }
  Queue queue() const { return device().queue(); }
  Gate NewGate() const { return Must(session().CreateGate()); }

  absl::StatusOr<Session> session_;
  std::vector<Device> devices_;
};

TEST_F(Sync, ATimeoutCancelsNothing) {
  const Buffer buffer = Must(device().Allocate(4));
  const Gate gate = NewGate();
  const SyncPoint filled = queue().Fill(buffer, 5U, {gate.point()});
  EXPECT_FALSE(filled.Poll().has_value());
  EXPECT_TRUE(Fails(filled.Wait(kBriefly), v1::ERROR_REASON_TIMEOUT, "50ms"));
  EXPECT_TRUE(Fails(device().Synchronize(kBriefly), v1::ERROR_REASON_TIMEOUT));
  ASSERT_OK(gate.Signal());
  EXPECT_TRUE(Eventually([&] { return filled.Poll() == absl::OkStatus(); }));
  EXPECT_EQ(Contents(buffer), Words{5});
}

TEST_F(Sync, APointEndsWithoutTheWorkAfterIt) {
  const Kernel hang = Scripted(device(), "hang() hang");
  const SyncPoint before = queue().Barrier();
  const SyncPoint stuck = queue().Launch(hang, kOneThread, {});
  EXPECT_OK(before.Wait());
  const std::array points = {stuck, Must(device().CreateQueue()).Barrier()};
  EXPECT_EQ(Must(WaitAny(points)), 1U);
  EXPECT_TRUE(Fails(WaitAll(points, kBriefly), v1::ERROR_REASON_TIMEOUT));
}

TEST_F(Sync, WorkIsSentEvenIfNobodyWaits) {
  const Buffer buffer = device().AllocateAsync(123);
  EXPECT_TRUE(
      Eventually([&] { return Must(client().ListSessions()).sessions(0).buffer_bytes() == 123; }));
}

TEST_F(Sync, DependenciesOrderQueuesAndDevices) {
  const Buffer near = Must(device(0).Allocate(4));
  const Buffer far = Must(device(1).Allocate(4));
  const Kernel slow = Scripted(device(0), "slow() sleep 1ms");
  const Kernel add_near = Scripted(device(0), "add(buffer) increment");
  const Kernel add_far = Scripted(device(1), "add(buffer) increment");
  const Queue second = Must(device(0).CreateQueue());
  SyncPoint last;
  for (int round = 0; round < 20; ++round) {
    queue().Launch(slow, kOneThread, {}, {last});
    last = second.Launch(add_near, kOneThread, {near}, {queue().Barrier()});
    device(1).queue().Copy(near, far, {last});
    last = second.Copy(far, near, {device(1).queue().Launch(add_far, kOneThread, {far})});
  }
  EXPECT_EQ(Contents(near), Words{40});
}

TEST_F(Sync, AFailureSpreadsToDependantsAndTheSessionGoesOn) {
  const Kernel add = Scripted(device(), "add(buffer) increment");
  const Kernel refused = Scripted(device(), "refused(buffer) fail");
  const Queue second = Must(device().CreateQueue());
  // The daemon refuses one launch, and the driver the other.
  for (const bool by_driver : {false, true}) {
    const Buffer counter = Must(device().Allocate(4));
    const SyncPoint before = queue().Launch(add, kOneThread, {counter});
    const SyncPoint bad = by_driver ? queue().Launch(refused, kOneThread, {counter})
                                    : queue().Launch(add, {.grid = 1, .block = 2048}, {counter});
    const std::array dependants = {queue().Launch(add, kOneThread, {counter}),
                                   second.Launch(add, kOneThread, {counter}, {bad}),
                                   device(1).queue().Barrier({bad})};
    EXPECT_OK(before.Wait());
    const absl::Status cause = bad.Wait();
    EXPECT_THAT(cause.message(), ::testing::HasSubstr(by_driver ? "injected" : "2048x1x1"));
    EXPECT_EQ(DetailOf(cause).command(), "launch");
    EXPECT_FALSE(DetailOf(cause).inherited());
    for (const SyncPoint& dependant : dependants) {
      const absl::Status error = dependant.Wait();
      EXPECT_TRUE(Fails(error, ReasonOf(cause), cause.message()));
      EXPECT_TRUE(DetailOf(error).inherited());
      EXPECT_EQ(DetailOf(error).origin().value(), DetailOf(cause).origin().value());
    }
    EXPECT_OK(second.Launch(add, kOneThread, {counter}, {queue().Barrier()}).Wait());
    EXPECT_EQ(Contents(counter), Words{2});
    EXPECT_OK(session().Synchronize());
    EXPECT_EQ(bad.Wait(), cause);
  }
}

TEST_F(Sync, AnUnseenFailureIsReportedOnce) {
  const Buffer buffer = Must(device().Upload(Words{1}));
  queue().Fill(buffer.Slice(0, 8), 0U);
  EXPECT_TRUE(IsInvalid(buffer.Read<uint32_t>(), "fill 1 of queue"));
  EXPECT_OK(device().Synchronize());
  queue().Fill(buffer.Slice(0, 8), 0U);
  EXPECT_TRUE(IsInvalid(device().Synchronize(), "fill 2 of queue"));
  EXPECT_OK(device().Synchronize());
  EXPECT_EQ(Contents(buffer), Words{1});
}

TEST_F(Sync, ADroppedQueueStillRunsItsWorkAndReportsFailure) {
  const Buffer buffer = Must(device().Allocate(4));
  for (uint32_t i = 1; i <= 100; ++i) {
    Must(device().CreateQueue()).Fill(buffer, i);
    ASSERT_OK(device().Synchronize());
  }
  EXPECT_EQ(Contents(buffer), Words{100});
  Must(device().CreateQueue()).Fill(buffer.Slice(8), 0U);
  EXPECT_TRUE(IsInvalid(device().Synchronize(), "outside buffer"));
}

TEST_F(Sync, GatesFailExpireAndBind) {
  const Gate failed = NewGate();
  const SyncPoint blocked = queue().Barrier({failed.point()});
  ASSERT_OK(failed.Fail("no input"));
  EXPECT_TRUE(Fails(blocked.Wait(), v1::ERROR_REASON_GATE_FAILED, "no input"));
  EXPECT_TRUE(IsInvalid(failed.Signal(), "already"));

  const Gate expiring = Must(session().CreateGate(absl::Milliseconds(1)));
  EXPECT_TRUE(Fails(queue().Barrier({expiring.point()}).Wait(), v1::ERROR_REASON_GATE_EXPIRED));

  const Gate bound = NewGate();
  const Gate opener = NewGate();
  const SyncPoint waiter = queue().Barrier({bound.point()});
  EXPECT_TRUE(IsInvalid(bound.Bind(device(1).queue().Barrier({waiter})), "waits for it"));
  ASSERT_OK(bound.Bind(Must(device(1).CreateQueue()).Barrier({opener.point()})));
  EXPECT_TRUE(Fails(waiter.Wait(kBriefly), v1::ERROR_REASON_TIMEOUT));
  ASSERT_OK(opener.Signal());
  EXPECT_OK(waiter.Wait());
}

TEST_F(Sync, AFullSessionIsThrottledButCanStillSignal) {
  constexpr uint32_t kLaunches = 5000;
  const Buffer counter = Must(device().Allocate(4));
  const Kernel add = Scripted(device(), "add(buffer) increment");
  const Gate gate = NewGate();
  queue().Barrier({gate.point()});
  std::jthread producer([&] {
    for (uint32_t i = 0; i < kLaunches; ++i) queue().Launch(add, kOneThread, {counter});
  });
  const auto queued = [&] { return Must(client().ListSessions()).sessions(0).queued_commands(); };
  EXPECT_TRUE(Eventually([&] { return queued() >= 500; }));
  EXPECT_LE(queued(), 500 + SessionOptions().max_batch_commands);
  EXPECT_OK(gate.Signal());
  producer.join();
  EXPECT_EQ(Contents(counter), Words{kLaunches});
}

TEST_F(Sync, ManyThreadsShareOneSession) {
  std::vector<std::jthread> threads(6);
  for (size_t i = 0; i < threads.size(); ++i) {
    threads[i] = std::jthread([&, i] {
      const Device device = Must(session().OpenDevice(absl::StrCat("dummy:", i % 2)));
      const Queue queue = i < 4 ? Must(device.CreateQueue()) : device.queue();
      const Kernel add = Scripted(device, "add(buffer) increment");
      for (uint32_t round = 0; round < 50; ++round) {
        const Buffer counter = Must(device.Upload(Words{round}));
        queue.Launch(add, kOneThread, {counter});
        EXPECT_OK(queue.Launch(add, kOneThread, {counter}).Wait(kTestTimeout));
        EXPECT_EQ(Contents(counter), Words{round + 2});
      }
    });
  }
}

TEST_F(Sync, BatchesOfOneGiveTheSameResult) {
  const Device unbatched = Must(NewSession({.max_batch_commands = 1}).OpenDevice());
  const Buffer counter = unbatched.AllocateAsync(4);
  const Kernel add = Scripted(unbatched, "add(buffer) increment");
  for (int i = 0; i < 300; ++i) unbatched.queue().Launch(add, kOneThread, {counter});
  EXPECT_EQ(Contents(counter), Words{300});
}

}  // namespace
}  // namespace acceld::test

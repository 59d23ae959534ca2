// Sessions through a proxy that cuts their connections at random points.
#include <gtest/gtest.h>

#include <csignal>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <numeric>
#include <optional>
#include <string>
#include <vector>

#include "absl/time/time.h"
#include "acceld/buffer.h"
#include "acceld/client.h"
#include "acceld/device.h"
#include "acceld/program.h"
#include "acceld/sync_point.h"
#include "acceld/v1/error.pb.h"
#include "base/api/errors.h"
#include "base/text.h"
#include "tests/e2e/daemon_test.h"
#include "tests/support/fixtures.h"
#include "tests/support/matchers.h"
#include "tests/support/proxy.h"

namespace acceld::test {
namespace {

class ReconnectTest : public DaemonTest {
 protected:
  void SetUp() override {
    Start();
    proxy_ = Must(Proxy::Start(daemon_->address()));
    session_ = Must(Connect(proxy_->address(), {.lease = kTestTimeout, .max_batch_commands = 8}));
  }
  void TearDown() override {
    session_.reset();
    DaemonTest::TearDown();
  }
  // NOLINTNEXTLINE(bugprone-unchecked-optional-access)
  const Session& session() const { return *session_; }

  std::unique_ptr<Proxy> proxy_;
  std::optional<Session> session_;
};

TEST_F(ReconnectTest, EachCommandAndCallRunsExactlyOnce) {
  const Device device = Must(session().OpenDevice());
  const Kernel add = Scripted(device, "add(buffer) increment");
  const Buffer counter = Must(device.Allocate(4));
  std::vector<Buffer> kept;
  uint32_t launches = 0;
  proxy_->CutWithin(8 * kKiB);
  while (proxy_->cuts() < 600) {
    SyncPoint last;
    for (int i = 0; i < 37; ++i, ++launches)
      last = device.queue().Launch(add, kOneThread, {counter});
    kept.push_back(Must(device.Allocate(4)));
    if (kept.size() % 2 == 0) {
      ASSERT_OK(last.Wait(kTestTimeout));
    }
    ASSERT_EQ(Contents(counter), Words{launches});
  }
  EXPECT_OK(session().Synchronize(kTestTimeout));
  EXPECT_EQ(Must(session().Describe()).buffer_count(), kept.size() + 1);
}

TEST_F(ReconnectTest, NoFailureIsLostOrReportedAgainBySynchronize) {
  const Device device = Must(session().OpenDevice());
  const Kernel add = Scripted(device, "add(buffer) increment");
  const Kernel fail = Scripted(device, "k(buffer) fail");
  const Buffer counter = Must(device.Allocate(4));
  proxy_->CutWithin(16 * kKiB);
  // The daemon resends old failures, which must fit between two cuts.
  for (uint32_t round = 1; proxy_->cuts() < 100; ++round) {
    const Queue queue = Must(device.CreateQueue());
    const SyncPoint before = queue.Launch(add, kOneThread, {counter});
    queue.Launch(fail, kOneThread, {counter});
    const SyncPoint skipped = queue.Launch(add, kOneThread, {counter});
    ASSERT_TRUE(Fails(counter.Read<uint32_t>(), v1::ERROR_REASON_INTERNAL, "injected"));
    queue.Recover(counter);
    ASSERT_EQ(Contents(counter), Words{round});
    ASSERT_OK(before.Wait(kTestTimeout));
    ASSERT_TRUE(DetailOf(skipped.Wait(kTestTimeout)).inherited());
    if (round <= 20) {
      device.AllocateAsync(kGiB * kGiB);
      ASSERT_TRUE(Fails(session().Synchronize(kTestTimeout), v1::ERROR_REASON_OUT_OF_MEMORY));
    }
    ASSERT_OK(session().Synchronize(kTestTimeout));
  }
}

TEST_F(ReconnectTest, ALargeTransferGoesOnFromWhereItWasAndNeverLandsLate) {
  const Device device = Must(session().OpenDevice());
  const Kernel add = Scripted(device, "add(buffer) increment");
  Words values(16 * kMiB);
  const Buffer buffer = Must(device.Allocate(values.size() * 4));
  // No stripe fits between two cuts.
  proxy_->CutWithin(7 * kMiB);
  for (uint32_t round = 0; proxy_->cuts() < 300; ++round) {
    std::iota(values.begin(), values.end(), round * 1000);
    ASSERT_OK(buffer.Write(values, {.cache = round == 1}));
    for (size_t i = 0; i < values.size(); i += kMiB / 4) {
      device.queue().Launch(add, kOneThread, {buffer.Slice(i * 4)});
      ++values[i];
    }
    ASSERT_TRUE(Contents(buffer) == values) << round;
  }
}

TEST_F(ReconnectTest, WorkThatNobodyWaitsForIsSentAgain) {
  const Session session = Must(Connect(proxy_->address(), {.lease = absl::Seconds(4)}));
  const Device device = Must(session.OpenDevice());
  proxy_->CutWithin(1);
  const Buffer buffer = device.AllocateAsync(1000);
  ASSERT_TRUE(Eventually([&] { return proxy_->cuts() > 0; }));
  proxy_->CutWithin(0);
  EXPECT_TRUE(Eventually([&] { return BudgetNamed("dummy").used_bytes() == 1000; }));
}

TEST_F(ReconnectTest, ItGivesUpAfterItsTimeoutAndAtOnceOnANewDaemon) {
  const Device brief =
      Must(Must(Connect(proxy_->address(), {.reconnect_timeout = kBriefly})).OpenDevice());
  const Device waiting = Must(session().OpenDevice());
  const std::string address = daemon_->address();
  kill(daemon_->pid(), SIGKILL);
  daemon_ = nullptr;
  EXPECT_TRUE(Fails(brief.Allocate(1), v1::ERROR_REASON_UNAVAILABLE, "cannot reach"));
  EXPECT_TRUE(Fails(brief.queue().Barrier().Wait(kTestTimeout), v1::ERROR_REASON_UNAVAILABLE));
  const SyncPoint never = waiting.queue().Barrier();
  EXPECT_TRUE(Fails(never.Wait(kBriefly), v1::ERROR_REASON_TIMEOUT, "connection is broken"));
  Start({"--listen=" + address});
  EXPECT_TRUE(Fails(never.Wait(kTestTimeout), v1::ERROR_REASON_SESSION_ENDED, "restarted"));
}

}  // namespace
}  // namespace acceld::test

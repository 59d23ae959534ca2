// Small reads in a queue's order, whose bytes come back on the stream.
#include <gtest/gtest.h>

#include <cstdint>
#include <memory>
#include <numeric>
#include <string>

#include "absl/status/status.h"
#include "acceld/buffer.h"
#include "acceld/client.h"
#include "acceld/device.h"
#include "acceld/program.h"
#include "acceld/sync_point.h"
#include "acceld/v1/command.pb.h"
#include "acceld/v1/error.pb.h"
#include "base/api/errors.h"
#include "base/text.h"
#include "tests/e2e/daemon_test.h"
#include "tests/support/fixtures.h"
#include "tests/support/matchers.h"
#include "tests/support/proxy.h"

namespace acceld::test {
namespace {

using QueueRead = BackendTest;

TEST_P(QueueRead, GivesTheBytesAtItsPlaceInTheQueueOverGrpcAndSharedMemory) {
  for (const Session& session : {NewSession(), LocalSession()}) {
    const Device device = Must(session.OpenDevice(GetParam()));
    const Queue queue = device.queue();
    const std::string bytes = RandomBytes(64 * kKiB, 1);
    const Buffer buffer = device.AllocateAsync(bytes.size());
    EXPECT_EQ(Must(queue.Read<uint32_t>(buffer.Slice(8, 8))), (Words{0, 0}));
    queue.UpdateBytes(buffer, bytes);
    EXPECT_EQ(Must(queue.ReadBytes(buffer)), bytes);
    EXPECT_EQ(Must(queue.ReadBytes(buffer.Slice(3, 7))), bytes.substr(3, 7));
    EXPECT_EQ(Must(queue.ReadBytes(buffer.Slice(3, 0))), "");
    const SyncPoint elsewhere = Must(device.CreateQueue()).Fill(buffer, 9U);
    EXPECT_EQ(Must(queue.Read<uint32_t>(buffer.Slice(0, 4), {elsewhere})), Words{9});
  }
}

INSTANTIATE_TEST_SUITE_P(, QueueRead, ::testing::Values("cpu", "vulkan", "cuda"),
                         BackendTest::Name);

using QueueReadTest = DaemonTest;

TEST_F(QueueReadTest, FailedBytesFailEveryReadWithTheFirstError) {
  Start();
  const Device device = Open();
  const Queue queue = device.queue();
  const Buffer buffer = Must(device.Upload(Words{1, 2}));
  queue.Launch(Scripted(device, "k(buffer) fail"), kOneThread, {buffer.Slice(0, 4)});
  EXPECT_EQ(Must(queue.Read<uint32_t>(buffer.Slice(4))), Words{2});
  for (int i = 0; i < 2; ++i) {
    const absl::Status error = queue.ReadBytes(buffer).status();
    EXPECT_TRUE(Fails(error, v1::ERROR_REASON_INTERNAL, "injected", "lacks a result"));
    EXPECT_FALSE(DetailOf(error).inherited());
  }
  EXPECT_OK(device.Synchronize());
  queue.Launch(Scripted(device, "add(buffer) increment"), kOneThread, {buffer});
  EXPECT_EQ(Must(queue.Read<uint32_t>(buffer)), (Words{2, 2}));
  queue.Launch(Scripted(device, "k() crash"), kOneThread, {});
  EXPECT_TRUE(Fails(queue.ReadBytes(buffer), v1::ERROR_REASON_DEVICE_LOST));
}

TEST_F(QueueReadTest, BadReadsAreRefused) {
  Start();
  const Device device = Open();
  const Queue queue = device.queue();
  const Buffer buffer = Must(device.Allocate(70'000));
  const Buffer uniform = Must(device.Allocate(16, {.usage = {v1::BUFFER_USAGE_UNIFORM}}));
  EXPECT_TRUE(IsInvalid(queue.ReadBytes(buffer), "70000", "65536", "ReadBuffer"));
  EXPECT_TRUE(IsInvalid(queue.ReadBytes(buffer.Slice(69'999, 2)), "is outside"));
  EXPECT_TRUE(IsInvalid(queue.ReadBytes(uniform), "transfer_source"));
  EXPECT_OK(device.Synchronize());
}

TEST_F(QueueReadTest, AReadThatTimesOutDoesNotDisturbTheNext) {
  Start();
  const Session session = NewSession();
  const Device device = Must(session.OpenDevice());
  const Queue queue = device.queue();
  const Buffer buffer = Must(device.Upload(Words{1}));
  const Gate gate = Must(session.CreateGate());
  EXPECT_TRUE(Fails(queue.ReadBytes(buffer, {gate.point()}, kBriefly), v1::ERROR_REASON_TIMEOUT));
  queue.Fill(buffer, 2U);
  ASSERT_OK(gate.Signal());
  EXPECT_EQ(Must(queue.Read<uint32_t>(buffer)), Words{2});
}

TEST_F(QueueReadTest, ResultsOutlastBrokenConnections) {
  Start();
  const std::unique_ptr<Proxy> proxy = Must(Proxy::Start(daemon_->address()));
  const Device device = Must(Must(Connect(proxy->address(), {.lease = kTestTimeout})).OpenDevice());
  const Kernel add = Scripted(device, "add(buffer) increment");
  Words expected(256);
  std::iota(expected.begin(), expected.end(), 0);
  const Buffer buffer = Must(device.Upload(expected));
  proxy->CutWithin(8 * kKiB);
  while (proxy->cuts() < 100) {
    device.queue().Launch(add, kOneThread, {buffer});
    ++expected[0];
    ASSERT_EQ(Must(device.queue().Read<uint32_t>(buffer, {}, kTestTimeout)), expected);
  }
  proxy->CutWithin(0);
}

}  // namespace
}  // namespace acceld::test

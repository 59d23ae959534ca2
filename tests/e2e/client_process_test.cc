// The C++ library in its process: many threads, abandoned writes, forks and proxies.
#include <gtest/gtest.h>
#include <sched.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <optional>
#include <string>
#include <thread>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "absl/status/status.h"
#include "absl/time/time.h"
#include "acceld/buffer.h"
#include "acceld/client.h"
#include "acceld/device.h"
#include "acceld/sync_point.h"
#include "base/text.h"
#include "tests/e2e/daemon_test.h"
#include "tests/support/fixtures.h"
#include "tests/support/matchers.h"

namespace acceld::test {
namespace {

using ClientProcess = DaemonTest;

TEST_F(ClientProcess, MoreCallsThanTheLimitWaitTheirTurnAndLeaveCapacityToSignal) {
  Start();
  const Session session = NewSession();
  const Device device = Must(session.OpenDevice());
  const Buffer buffer = Must(device.Allocate(4));
  const Gate gate = Must(session.CreateGate());
  device.queue().Fill(buffer, 7U, {gate.point()});
  std::vector<std::jthread> readers(100);
  for (std::jthread& reader : readers)
    reader = std::jthread([&] { EXPECT_EQ(Contents(buffer), Words{7}); });
  const Buffer other = device.AllocateAsync(4);
  EXPECT_TRUE(Eventually(
      [&] { return absl::IsDeadlineExceeded(other.Read<char>({.timeout = kBriefly}).status()); }));
  EXPECT_OK(gate.Signal());
}

TEST_F(ClientProcess, AWriteThatTimedOutNeverLandsOnLaterWork) {
  Start({}, "cpu");
  const Device device = Open("cpu");
  const Words ones(4 * kMiB, 1);
  const Buffer buffer = Must(device.Upload(ones));
  for (int attempt = 1; attempt <= 12; ++attempt) {
    buffer.Write(ones, {.timeout = absl::Milliseconds(attempt), .cache = attempt % 4 == 0})
        .IgnoreError();
    ASSERT_OK(device.queue().Fill(buffer, 0U).Wait());
    ASSERT_EQ(std::ranges::count(Contents(buffer), 1), 0) << attempt;
  }
}

TEST_F(ClientProcess, AForkedChildIsRefusedAtOnceAndLeavesItsParentsSessionAlone) {
  Start();
  std::optional<Buffer> buffer = Must(Open().Upload(Words{5}));
  const pid_t child = fork();
  if (child == 0) {
    const bool refused = absl::IsUnimplemented(buffer->Read<uint32_t>().status()) &&
                         absl::IsUnimplemented(client().OpenSession().status());
    buffer.reset();
    _exit(refused ? 0 : 1);
  }
  int status = -1;
  ASSERT_EQ(waitpid(child, &status, 0), child);
  EXPECT_EQ(status, 0);
  EXPECT_EQ(Contents(*buffer), Words{5});
}

// NOLINTBEGIN(concurrency-mt-unsafe): gRPC reads these only as a channel is made.
TEST_F(ClientProcess, LoopbackIsNotReachedThroughAProxy) {
  Start();
  const std::string port = daemon_->address().substr(daemon_->address().rfind(':'));
  // The daemon itself stands in for a proxy that does not work.
  setenv("grpc_proxy", ("http://" + daemon_->address()).c_str(), /*replace=*/1);
  setenv("no_grpc_proxy", "", /*replace=*/1);
  const absl::Cleanup restore = [] {
    unsetenv("grpc_proxy");
    unsetenv("no_grpc_proxy");
  };
  for (const std::string host : {"127.0.0.1", "localhost", "dns:///LOCALHOST", "ipv4:127.0.0.1"})
    EXPECT_OK(Client(host + port).GetServerInfo()) << host;
}
// NOLINTEND(concurrency-mt-unsafe)

}  // namespace
}  // namespace acceld::test

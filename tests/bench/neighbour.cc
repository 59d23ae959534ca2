#include "tests/bench/neighbour.h"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/time/clock.h"
#include "absl/time/time.h"
#include "acceld/buffer.h"
#include "acceld/client.h"
#include "acceld/graph.h"
#include "acceld/private_daemon.h"
#include "acceld/v1/device.pb.h"
#include "base/api/errors.h"
#include "base/api/names.h"
#include "base/clock.h"
#include "base/os/file.h"
#include "base/os/process.h"
#include "base/status_macros.h"
#include "tests/bench/client_target.h"
#include "tests/bench/setup.h"
#include "tests/bench/target.h"

namespace acceld::bench {
namespace {

constexpr int kNeighbourNodes = 20'000;
constexpr int kReplaysAtOnce = 4;

absl::StatusOr<double> RoundTripP99(const Setup& setup, BenchmarkTarget& target) {
  // Without pauses, one long delay would be hidden among the many quick launches that follow it.
  const auto pause = [] {
    absl::SleepFor(absl::Microseconds(200));
    return absl::OkStatus();
  };
  ASSIGN_OR_RETURN(Samples seconds, Repeat(setup, [&] { return target.Launch(1); }, pause));
  std::ranges::sort(seconds);
  return seconds[seconds.size() * 99 / 100];
}

// Takes all that the neighbour has printed so far, or waits for its next byte.
absl::Status ReadProgress(const Fd& output) {
  std::array<char, 65536> bytes;
  if (WaitReadable(output.get(), MonotonicNow() + kTimeout) &&
      read(output.get(), bytes.data(), bytes.size()) > 0) {
    return absl::OkStatus();
  }
  return Internal("the neighbour has stopped replaying its graph");
}

absl::StatusOr<double> RoundTripP99BesideNeighbour(const Setup& setup, BenchmarkTarget& target) {
  ASSIGN_OR_RETURN(Pipe output, Pipe::Create());
  // In this process, it would also share gRPC's polling with the session that is measured.
  ASSIGN_OR_RETURN(const Process neighbour,
                   Process::Spawn({setup.helper.front(), "--child_side=0",
                                   "--child_neighbour=" + setup.tcp_address},
                                  {output.write.get(), STDERR_FILENO}));
  output.write = Fd();
  RETURN_IF_ERROR(ReadProgress(output.read));
  ASSIGN_OR_RETURN(const double p99, RoundTripP99(setup, target));
  // The second byte shows that it has lasted until now.
  RETURN_IF_ERROR(ReadProgress(output.read));
  RETURN_IF_ERROR(ReadProgress(output.read));
  return p99;
}

}  // namespace

absl::StatusOr<Samples> NoisyNeighbour(const Setup& setup) {
  constexpr int kRounds = 3;
  // The neighbour is on the dummy device, so that the two share the daemon but no GPU.
  std::string backends = NameOf(setup.device.backend());
  if (setup.device.backend() != v1::BACKEND_KIND_DUMMY) backends += ",dummy";
  ASSIGN_OR_RETURN(const auto daemon,
                   PrivateDaemon::Start(NeighbourProgram("acceld"), {"--quiet", "--spare_workers=0",
                                                                     "--backends=" + backends}));
  Setup round = setup;
  round.tcp_address = daemon->address();
  round.time /= kRounds;
  ASSIGN_OR_RETURN(const auto target, ClientTarget(round.tcp_address, setup.device));
  Samples ratios;
  for (int i = 0; i < kRounds; ++i) {
    ASSIGN_OR_RETURN(const double alone, RoundTripP99(round, *target));
    ASSIGN_OR_RETURN(const double beside, RoundTripP99BesideNeighbour(round, *target));
    ratios.push_back(beside / alone);
  }
  return ratios;
}

absl::Status RunNeighbour(const std::string& address) {
  v1::DeviceSelector dummy;
  dummy.set_name("dummy");
  ASSIGN_OR_RETURN(const auto listing, Client(address).ListDevices(dummy));
  ASSIGN_OR_RETURN(const Counting counting, Counting::Open(address, listing.devices(0)));
  const Buffer recorded = counting.device.AllocateAsync(sizeof(uint32_t));
  const Buffer counter = counting.device.AllocateAsync(sizeof(uint32_t));
  GraphRecorder recorder = counting.device.Record();
  for (int i = 0; i < kNeighbourNodes; ++i)
    recorder.Launch(counting.kernel, kOneThread, {recorded});
  ASSIGN_OR_RETURN(const Graph graph, recorder.Finish());
  for (uint32_t expected = 0;;) {
    for (int i = 0; i < kReplaysAtOnce; ++i, expected += kNeighbourNodes)
      counting.device.queue().Replay(graph, GraphPatches().Replace(recorded, counter));
    ASSIGN_OR_RETURN(const auto values, counter.Read<uint32_t>());
    if (values[0] != expected) return Internal("the counter is ", values[0], ", not ", expected);
    if (write(STDOUT_FILENO, ".", 1) != 1) return SystemError("write");
  }
}

}  // namespace acceld::bench

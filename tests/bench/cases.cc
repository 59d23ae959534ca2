#include "tests/bench/cases.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <iterator>
#include <memory>
#include <random>
#include <span>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/time/time.h"
#include "acceld/buffer.h"
#include "base/api/errors.h"
#include "base/clock.h"
#include "base/status_macros.h"
#include "tests/bench/child.h"
#include "tests/bench/client_target.h"
#include "tests/bench/target.h"

namespace acceld::bench {
namespace {

constexpr int kPipelineLength = 20'000;
constexpr int kGraphNodes = 1000;

// `timed` adds `count` to the counter.
absl::StatusOr<Samples> Launches(const Setup& setup, BenchmarkTarget& target, int count,
                                 Step timed) {
  uint32_t expected = 0;
  const auto tally = [&] {
    expected += count;
    return absl::OkStatus();
  };
  ASSIGN_OR_RETURN(Samples seconds, Repeat(setup, timed, tally));
  ASSIGN_OR_RETURN(const uint32_t counter, target.ReadCounter());
  if (counter != expected) return Internal("the counter is ", counter, ", not ", expected);
  return Times(std::move(seconds), 1e6 / count);
}

absl::StatusOr<Samples> Launches(const Setup& setup, bool local, int count) {
  ASSIGN_OR_RETURN(const auto target, OpenTarget(setup, local));
  return Launches(setup, *target, count, [&] { return target->Launch(count); });
}

absl::StatusOr<Samples> Replays(const Setup& setup, int count) {
  ASSIGN_OR_RETURN(const auto target, OpenTarget(setup, /*local=*/false));
  RETURN_IF_ERROR(target->Record(kGraphNodes));
  return Launches(setup, *target, count * kGraphNodes, [&] { return target->Replay(count); });
}

std::vector<char> RandomPayload(const Setup& setup) {
  std::vector<char> bytes(setup.transfer_bytes);
  std::mt19937_64 random(std::random_device{}());
  std::generate_n(reinterpret_cast<uint64_t*>(bytes.data()), bytes.size() / sizeof(uint64_t),
                  random);
  return bytes;
}

absl::Status Compare(std::span<const char> sent, std::span<const char> received) {
  return std::ranges::equal(sent, received) ? absl::OkStatus()
                                            : Internal("the bytes that came back differ");
}

// `check(thoroughly)` follows each transfer. A thorough one takes so long that the daemon falls
// asleep, so most transfers follow each other closely, as a stream of them does.
absl::StatusOr<Samples> Rate(const Setup& setup, Step timed,
                             absl::FunctionRef<absl::Status(bool)> check) {
  constexpr int kThoroughEvery = 8;
  int done = 0;
  const auto after = [&] { return check(done++ % kThoroughEvery == 0); };
  ASSIGN_OR_RETURN(Samples seconds, Repeat(setup, timed, after, /*at_least=*/2 * kThoroughEvery));
  return PerSecond(std::move(seconds), static_cast<double>(setup.transfer_bytes) / 1e9);
}

// A quick change or check touches one byte in this many.
constexpr size_t kStride = 1 << 20;

absl::StatusOr<Samples> Upload(const Setup& setup, bool mapped) {
  ASSIGN_OR_RETURN(const auto target, OpenTarget(setup, /*local=*/mapped));
  RETURN_IF_ERROR(target->Reserve(setup.transfer_bytes));
  std::vector<char> pageable = RandomPayload(setup);
  std::span<char> sent = pageable;
  if (mapped) {
    ASSIGN_OR_RETURN(sent, target->Map());
    std::ranges::copy(pageable, sent.begin());
  }
  std::vector<char> received(sent.size());
  const auto check = [&](bool thoroughly) -> absl::Status {
    if (thoroughly) {
      RETURN_IF_ERROR(target->Download(received));
      RETURN_IF_ERROR(Compare(sent, received));
    }
    // No two repetitions send the same bytes.
    for (size_t at = 0; at < sent.size(); at += kStride) ++sent[at];
    return absl::OkStatus();
  };
  return Rate(
      setup, [&] { return mapped ? target->CopyMapped(true) : target->Upload(sent); }, check);
}

absl::StatusOr<Samples> Download(const Setup& setup, bool mapped) {
  ASSIGN_OR_RETURN(const auto target, OpenTarget(setup, /*local=*/mapped));
  RETURN_IF_ERROR(target->Reserve(setup.transfer_bytes));
  const std::vector<char> sent = RandomPayload(setup);
  RETURN_IF_ERROR(target->Upload(sent));
  std::vector<char> pageable(sent.size());
  std::span<char> received = pageable;
  if (mapped) {
    ASSIGN_OR_RETURN(received, target->Map());
  }
  const auto check = [&](bool thoroughly) -> absl::Status {
    if (thoroughly) {
      RETURN_IF_ERROR(Compare(sent, received));
      std::ranges::fill(received, 0);
      return absl::OkStatus();
    }
    for (size_t at = 0; at < sent.size(); at += kStride) {
      if (received[at]++ != sent[at]) return Internal("byte ", at, " differs");
    }
    return absl::OkStatus();
  };
  return Rate(
      setup, [&] { return mapped ? target->CopyMapped(false) : target->Download(received); },
      check);
}

absl::Status CountOnce(BenchmarkTarget& target) {
  RETURN_IF_ERROR(target.Launch(1));
  ASSIGN_OR_RETURN(const uint32_t counter, target.ReadCounter());
  return counter == 1 ? absl::OkStatus() : Internal("the counter is ", counter, ", not 1");
}

}  // namespace

absl::StatusOr<Samples> RoundTripTcp(const Setup& setup) { return Launches(setup, false, 1); }

absl::StatusOr<Samples> RoundTripLocal(const Setup& setup) { return Launches(setup, true, 1); }

absl::StatusOr<Samples> PipelinedLaunch(const Setup& setup) {
  return Launches(setup, false, kPipelineLength);
}

absl::StatusOr<Samples> GraphLaunch(const Setup& setup) {
  return Replays(setup, kPipelineLength / kGraphNodes);
}

absl::StatusOr<Samples> GraphRoundTrip(const Setup& setup) { return Replays(setup, 1); }

absl::StatusOr<Samples> AllocateAndFree(const Setup& setup) {
  ASSIGN_OR_RETURN(const auto target, OpenTarget(setup, /*local=*/false));
  // A peer may make a round trip of each.
  const int count = setup.side == Side::kPeer ? kPipelineLength / 10 : kPipelineLength;
  ASSIGN_OR_RETURN(Samples seconds, Repeat(setup, [&] { return target->Churn(count); }));
  return Times(std::move(seconds), 1e6 / count);
}

absl::StatusOr<Samples> UploadTcp(const Setup& setup) { return Upload(setup, false); }

absl::StatusOr<Samples> DownloadTcp(const Setup& setup) { return Download(setup, false); }

absl::StatusOr<Samples> UploadMapped(const Setup& setup) { return Upload(setup, true); }

absl::StatusOr<Samples> DownloadMapped(const Setup& setup) { return Download(setup, true); }

absl::StatusOr<Samples> UploadCached(const Setup& setup) {
  ASSIGN_OR_RETURN(const Counting counting, Counting::Open(setup.tcp_address, setup.device));
  ASSIGN_OR_RETURN(const Buffer buffer, counting.device.Allocate(setup.transfer_bytes));
  RETURN_IF_ERROR(AwaitWarmWorker(setup));
  const std::vector<char> sent = RandomPayload(setup);
  std::vector<char> received(sent.size());
  const auto check = [&](bool thoroughly) -> absl::Status {
    if (!thoroughly) return absl::OkStatus();
    RETURN_IF_ERROR(buffer.Read(received.data(), received.size()));
    RETURN_IF_ERROR(Compare(sent, received));
    return counting.device.queue().Fill(buffer, 0U).Wait(kTimeout);
  };
  return Rate(setup, [&] { return buffer.Write(sent, {.cache = true}); }, check);
}

absl::StatusOr<Samples> FirstResult(const Setup& setup) {
  if (setup.side != Side::kAcceld) {
    Samples milliseconds;
    const auto once = [&]() -> absl::Status {
      ASSIGN_OR_RETURN(const Figures figures, MeasureInChild(setup, kFirstResultOnce));
      milliseconds.push_back(figures.median);
      return absl::OkStatus();
    };
    ASSIGN_OR_RETURN(const Samples counted, Repeat(setup, once));
    return Samples(milliseconds.end() - std::ssize(counted), milliseconds.end());
  }
  std::unique_ptr<BenchmarkTarget> target;
  const auto connect = [&]() -> absl::Status {
    ASSIGN_OR_RETURN(target, ClientTarget(setup.tcp_address, setup.device));
    return CountOnce(*target);
  };
  const auto reset = [&] {
    target = nullptr;
    return AwaitWarmWorker(setup);
  };
  ASSIGN_OR_RETURN(Samples seconds, Repeat(setup, connect, reset));
  return Times(std::move(seconds), 1e3);
}

absl::StatusOr<Samples> FirstResultOnce(const Setup& setup) {
  const absl::Time start = MonotonicNow();
  ASSIGN_OR_RETURN(const auto target, OpenTarget(setup, /*local=*/false));
  RETURN_IF_ERROR(CountOnce(*target));
  return Samples{absl::ToDoubleMilliseconds(MonotonicNow() - start)};
}

}  // namespace acceld::bench

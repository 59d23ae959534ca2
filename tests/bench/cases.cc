#include "tests/bench/cases.h"

#include <algorithm>

#include "absl/functional/function_ref.h"
#include "base/clock.h"
#include "base/errors.h"
#include "base/status_macros.h"

namespace acceld::bench {
namespace {

constexpr int kPipelineLength = 20'000;
constexpr size_t kMinRepetitions = 5;

using Step = absl::FunctionRef<absl::Status()>;

// Seconds for each run of `timed`. `untimed` follows every run, and the first tenth is warm-up.
absl::StatusOr<Samples> Repeat(const Workload& workload, Step timed, Step untimed) {
  Samples seconds;
  const absl::Time warm = MonotonicNow() + workload.time / 10;
  for (bool first = true; seconds.size() < kMinRepetitions || MonotonicNow() < warm + workload.time;
       first = false) {
    const absl::Time start = MonotonicNow();
    RETURN_IF_ERROR(timed());
    if (!first && start >= warm) seconds.push_back(absl::ToDoubleSeconds(MonotonicNow() - start));
    RETURN_IF_ERROR(untimed());
  }
  return seconds;
}

Samples MicrosecondsEach(Samples seconds, int count) {
  for (double& sample : seconds) sample *= 1e6 / count;
  return seconds;
}

Samples GigabytesPerSecond(Samples seconds, size_t bytes) {
  for (double& sample : seconds) sample = static_cast<double>(bytes) / 1e9 / sample;
  return seconds;
}

absl::StatusOr<Samples> Launches(Subject& subject, const Workload& workload, int count) {
  ASSIGN_OR_RETURN(uint32_t expected, subject.ReadCounter());
  const auto tally = [&] {
    expected += count;
    return absl::OkStatus();
  };
  ASSIGN_OR_RETURN(Samples seconds, Repeat(workload, [&] { return subject.Launch(count); }, tally));
  ASSIGN_OR_RETURN(const uint32_t counter, subject.ReadCounter());
  if (counter != expected) return Internal("the counter is ", counter, ", not ", expected);
  return MicrosecondsEach(std::move(seconds), count);
}

absl::Status Compare(const std::vector<char>& sent, const std::vector<char>& received) {
  return sent == received ? absl::OkStatus() : Internal("the bytes that came back differ");
}

}  // namespace

absl::StatusOr<Samples> RoundTrip(Subject& subject, const Workload& workload) {
  return Launches(subject, workload, 1);
}

absl::StatusOr<Samples> PipelinedLaunch(Subject& subject, const Workload& workload) {
  return Launches(subject, workload, kPipelineLength);
}

absl::StatusOr<Samples> AllocateAndFree(Subject& subject, const Workload& workload) {
  ASSIGN_OR_RETURN(Samples seconds, Repeat(
                                        workload, [&] { return subject.Churn(kPipelineLength); },
                                        [] { return absl::OkStatus(); }));
  return MicrosecondsEach(std::move(seconds), kPipelineLength);
}

absl::StatusOr<Samples> Upload(Subject& subject, const Workload& workload) {
  std::vector<char> sent = workload.payload;
  std::vector<char> received(sent.size());
  // Every repetition sends different bytes, so one that was dropped cannot pass.
  const auto check = [&]() -> absl::Status {
    RETURN_IF_ERROR(subject.Download(received));
    RETURN_IF_ERROR(Compare(sent, received));
    std::ranges::rotate(sent, sent.begin() + 1);
    return absl::OkStatus();
  };
  ASSIGN_OR_RETURN(Samples seconds, Repeat(workload, [&] { return subject.Upload(sent); }, check));
  return GigabytesPerSecond(std::move(seconds), sent.size());
}

absl::StatusOr<Samples> Download(Subject& subject, const Workload& workload) {
  RETURN_IF_ERROR(subject.Upload(workload.payload));
  std::vector<char> received(workload.payload.size());
  const auto check = [&]() -> absl::Status {
    RETURN_IF_ERROR(Compare(workload.payload, received));
    std::ranges::fill(received, 0);
    return absl::OkStatus();
  };
  ASSIGN_OR_RETURN(Samples seconds,
                   Repeat(workload, [&] { return subject.Download(received); }, check));
  return GigabytesPerSecond(std::move(seconds), received.size());
}

}  // namespace acceld::bench

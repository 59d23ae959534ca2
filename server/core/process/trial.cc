#include "server/core/process/trial.h"

#include <cstdint>
#include <memory>
#include <span>
#include <string_view>

#include "absl/base/thread_annotations.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "absl/synchronization/mutex.h"
#include "base/api/errors.h"
#include "base/clock.h"
#include "base/text.h"
#include "base/thread_group.h"
#include "server/core/link/link.h"
#include "server/core/process/worker_process.h"
#include "server/protocol/denials.h"

namespace acceld::worker {
namespace {

constexpr absl::Duration kTrialExitTimeout = absl::Seconds(10);
// No client's code runs, so its memory needs no bound. Its compiler process must have some.
constexpr uint64_t kTrialMemory = 1024 * kGiB;

// What the worker has said. The first outcome counts.
class TrialProgress {
 public:
  void OnReply(const ControlReply& reply) {
    const absl::MutexLock lock(mutex_);
    if (over_) return;
    if (!reply.has_error() && !trial_.opened) {
      trial_.opened = true;
      return;
    }
    trial_.fault = reply.test_fault();
    End(reply.has_error() ? FromProto(reply.error()) : absl::OkStatus());
  }

  void OnExit(const absl::Status& cause) {
    const absl::MutexLock lock(mutex_);
    End(cause);
  }

  Trial Await(absl::Duration timeout) {
    const absl::Time deadline = MonotonicNow() + timeout;
    const absl::MutexLock lock(mutex_);
    while (!over_ && MonotonicNow() < deadline)
      ended_.WaitWithTimeout(&mutex_, deadline - MonotonicNow());
    trial_.timed_out = !over_;
    End(Unavailable(trial_.opened ? "the kernel did not compile and run" : "it did not open",
                    " within ", absl::FormatDuration(timeout)));
    return trial_;
  }

 private:
  void End(const absl::Status& error) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    if (!over_) trial_.error = error;
    over_ = true;
    ended_.Signal();
  }

  absl::Mutex mutex_;
  absl::CondVar ended_;
  Trial trial_ ABSL_GUARDED_BY(mutex_);
  bool over_ ABSL_GUARDED_BY(mutex_) = false;
};

class TrialListener final : public Listener {
 public:
  explicit TrialListener(TrialProgress& progress) : progress_(progress) {}

  absl::Status OnReplies(std::span<const Reply>) override { return absl::OkStatus(); }
  absl::Status OnControl(const ControlReply& reply) override {
    progress_.OnReply(reply);
    return absl::OkStatus();
  }
  bool OnStuck(const absl::Status&) override { return false; }
  void OnExit(const absl::Status& cause) override { progress_.OnExit(cause); }

 private:
  TrialProgress& progress_;
};

}  // namespace

Trial RunTrial(const std::string& program, ControlRequest::Open open, absl::Duration timeout) {
  open.set_only_test(true);
  TrialProgress progress;
  ThreadGroup threads;
  const auto link = ProcessLauncher(program, kTrialExitTimeout, threads)
                        .Start(open, std::make_unique<TrialListener>(progress));
  if (!link.ok()) return {.error = link.status()};
  link->supervisor->AllowMemory(kTrialMemory);
  Trial trial = progress.Await(timeout);
  link->supervisor->Kill(absl::CancelledError());
  threads.Join();

  const std::string printed = link->supervisor->output().Take().text;
  std::string_view last_line;
  for (std::string_view line : absl::StrSplit(printed, '\n', absl::SkipWhitespace())) {
    if (absl::ConsumePrefix(&line, kDenialPrefix)) {
      trial.denials.emplace_back(line);
    } else {
      last_line = absl::StripAsciiWhitespace(line);
    }
  }
  // Drivers often print the cause, and return a code that says nothing.
  if (!trial.error.ok() && !last_line.empty() && !trial.error.message().ends_with(last_line)) {
    trial.error = MakeError(
        DetailOf(trial.error),
        absl::StrCat(trial.error.message(), "; its last output: ", PrintableLine(last_line, 300)));
  }
  return trial;
}

}  // namespace acceld::worker

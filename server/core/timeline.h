// The outcomes of one queue's operations, or of a gate. Not thread-safe.
//
// Values end in order. A failure halts the timeline: every later value fails too, until Resume.
#pragma once

#include <cstdint>
#include <deque>
#include <optional>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"

namespace acceld::core {

class Timeline {
 public:
  // Older failures, and the successes between them, end up as ERROR_REASON_OUTCOME_FORGOTTEN.
  static constexpr size_t kKeptFailures = 256;

  uint64_t submitted() const { return submitted_; }
  uint64_t ended() const { return ended_; }
  bool halted() const { return halted_; }

  // Returns the new operation's value.
  uint64_t Submit();
  // Everything up to `value` has run. No more than submitted().
  void Advance(uint64_t value);
  // `value`, which has not ended, fails along with all after it. They end once the earlier ones
  // have.
  void Fail(uint64_t value, const absl::Status& error);
  // All that has not ended fails, and all that is ever submitted.
  void Lose(const absl::Status& error);
  // The client has been told that `seen` failed. Returns whether that lifted the halt.
  bool Resume(uint64_t seen);

  // Nothing while `value` is pending.
  std::optional<absl::Status> Outcome(uint64_t value) const;
  // The first value of the present halt, if that has ended and Resume has not been told of it.
  std::optional<uint64_t> UnseenFailure() const;
  // Visits the runs of ended, failed values above `after`. `error` is that of `first`.
  void ForEachFailure(
      uint64_t after,
      absl::FunctionRef<void(uint64_t first, uint64_t last, const absl::Status& error)> visit)
      const;

 private:
  struct Failure {
    uint64_t first;
    uint64_t last;
    absl::Status error;
    absl::Status inherited;
  };

  void Halt(uint64_t first, const absl::Status& error);
  void EndSkipped();

  uint64_t submitted_ = 0;
  uint64_t ended_ = 0;
  // While halted, the last of these reaches to `submitted_`.
  std::deque<Failure> failures_;
  bool halted_ = false;
  bool lost_ = false;
  bool loss_seen_ = false;
};

}  // namespace acceld::core

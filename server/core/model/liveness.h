// How long a worker has gone without progress, as far as the watchdog has seen. The session's lock
// guards it.
#pragma once

#include <cstdint>
#include <optional>
#include <utility>

#include "absl/time/time.h"

namespace acceld::core {

class Stall {
 public:
  // How long it has been `waiting` with the same `progress`, which is any number that changes.
  absl::Duration Since(bool waiting, uint64_t progress, absl::Time now) {
    if (std::exchange(progress_, progress) != progress || !waiting) since_.reset();
    if (waiting && !since_) since_ = now;
    return now - since_.value_or(now);
  }

 private:
  uint64_t progress_ = 0;
  std::optional<absl::Time> since_;
};

class Liveness {
 public:
  void NoteReplies(uint64_t count) { replies_ += count; }
  void NoteControlReply() { ++control_replies_; }

  // A caller waits for the worker to describe a buffer.
  void BeginDescription() { ++descriptions_awaited_; }
  void EndDescription() { --descriptions_awaited_; }
  bool awaits_description() const { return descriptions_awaited_ > 0; }

  // Each is as Stall::Since, for one thing that the daemon may be `waiting` for.
  absl::Duration StartStall(bool waiting, absl::Time now) { return start_.Since(waiting, 0, now); }
  absl::Duration ReplyStall(bool waiting, absl::Time now) {
    return reply_.Since(waiting, replies_, now);
  }
  absl::Duration ControlStall(bool waiting, absl::Time now) {
    return control_.Since(waiting, control_replies_, now);
  }

 private:
  uint64_t replies_ = 0;
  uint64_t control_replies_ = 0;
  uint32_t descriptions_awaited_ = 0;
  Stall start_;
  Stall reply_;
  Stall control_;
};

}  // namespace acceld::core

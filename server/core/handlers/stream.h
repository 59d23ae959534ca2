// A session's end of one command stream. The latest one keeps the session's lease. Thread-safe.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <vector>

#include "absl/status/status.h"
#include "acceld/v1/command.pb.h"
#include "server/core/link/link.h"
#include "server/core/session/session.h"
#include "server/core/session/session_state.h"
#include "server/core/session/stream_slot.h"

namespace acceld::core {

class Stream {
 public:
  struct Status {
    bool has_events = false;
    // Whether to read another batch. If not, `wake` is called once there is capacity.
    bool can_accept = false;
    // Whether all accepted work has ended and been collected.
    bool idle = false;
    // Why the stream must end.
    absl::Status ended;
  };

  // Fences the session's previous stream. `wake` is called from any thread, with no lock held,
  // whenever Check may have something new; it may be called after this object is gone.
  Stream(std::shared_ptr<Session> session, std::function<void()> wake,
         Transport transport = Transport::kNetwork);
  Stream(const Stream&) = delete;
  Stream& operator=(const Stream&) = delete;
  ~Stream();

  // Never blocks. May call `wake`. An error ends the stream, but not the session.
  absl::Status Accept(const v1::Batch& batch);
  // Moves the news into `events`, unless that is null. Does not call `wake`. With
  // `draining`, `wake` is also called once no work is left.
  Status Check(v1::Events* events, bool draining = false);

  // For the one thread that serves the stream, while it polls anyway: reads what the session's
  // workers have said, in place of their links' threads, and returns whether there was anything.
  // May call `wake`. StopPolling must follow before the thread sleeps.
  bool PollWorkers();
  void StopPolling();

 private:
  absl::Status Validity(SessionState& state) const;

  const std::shared_ptr<Session> session_;
  uint64_t number_ = 0;
  std::vector<std::shared_ptr<worker::MessageChannel>> polled_;
};

}  // namespace acceld::core

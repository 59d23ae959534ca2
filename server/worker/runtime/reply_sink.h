// Where a worker's replies go: the daemon's ring, or a test. Belongs to the worker's main thread.
#pragma once

#include <string_view>

namespace acceld::worker {

class ReplySink {
 public:
  virtual ~ReplySink() = default;
  // `messages` is a run of wire messages. It must not block.
  virtual void Send(std::string_view messages) = 0;
  // The same, but it returns only when the daemon can read all that has been sent.
  virtual void SendWhole(std::string_view messages) { Send(messages); }
};

}  // namespace acceld::worker

#include "server/worker/runtime/ring_transport.h"

#include <poll.h>

#include <array>
#include <cstdint>
#include <string_view>

#include "absl/status/status.h"
#include "absl/time/clock.h"
#include "absl/time/time.h"
#include "base/os/spin.h"
#include "base/status_macros.h"
#include "server/protocol/wire.h"
#include "server/worker/runtime/executor.h"

namespace acceld::worker {

void RingTransport::SendWhole(std::string_view messages) {
  channel_.Send(messages);
  while (channel_.backlog() > 0) {
    if (!channel_.Flush()) absl::SleepFor(absl::Microseconds(100));
  }
}

absl::Status RingTransport::Serve(Executor& executor) {
  SpinWindow spin;
  std::array<pollfd, 1> woken = {{{waker_.fd(), POLLIN}}};
  const auto handle = [&](uint32_t type, std::string_view body) {
    return executor.Handle(static_cast<wire::Type>(type), body);
  };
  while (true) {
    ASSIGN_OR_RETURN(const bool received, channel_.Receive(handle));
    ASSIGN_OR_RETURN(const bool replied, executor.Poll());
    if (channel_.Flush() || received || replied) {
      spin.Renew();
    } else if (!spin.Continue(executor.IsBusy())) {
      executor.Watch(waker_);
      if (!channel_.Sleep(woken)) return absl::OkStatus();
      if (woken[0].revents != 0) waker_.Clear();
    }
  }
}

}  // namespace acceld::worker

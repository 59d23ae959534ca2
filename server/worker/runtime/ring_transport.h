// Carries the daemon's requests to an Executor, and its replies back, through the rings in shared
// memory. Belongs to the worker's main thread.
#pragma once

#include <string_view>
#include <utility>

#include "absl/status/status.h"
#include "base/ipc/ring_channel.h"
#include "base/ipc/shared_memory.h"
#include "base/ipc/socket.h"
#include "base/os/file.h"
#include "server/protocol/wire.h"
#include "server/worker/runtime/executor.h"
#include "server/worker/runtime/reply_sink.h"

namespace acceld::worker {

class RingTransport final : public ReplySink {
 public:
  RingTransport(SharedMemory rings, Fd doorbell, Waker waker)
      : channel_(std::move(rings), std::move(doorbell), RingChannel::Side::kPeer,
                 wire::kMaxRequestBytes),
        waker_(std::move(waker)) {}

  void Send(std::string_view messages) override { channel_.Send(messages); }
  void SendWhole(std::string_view messages) override;
  // Returns why the device is lost, or OK once the daemon has closed its end. This object must
  // outlive `executor`.
  absl::Status Serve(Executor& executor);

 private:
  RingChannel channel_;
  const Waker waker_;
};

}  // namespace acceld::worker

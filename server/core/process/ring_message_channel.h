// A worker's messages over two rings in shared memory, and its control messages over a socket.
// The MessageChannel's methods and Stop are thread-safe. The rest belongs to the worker's thread in
// the daemon.
#pragma once

#include <poll.h>

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string_view>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "base/ipc/ring_channel.h"
#include "base/ipc/shared_memory.h"
#include "base/ipc/socket.h"
#include "base/os/file.h"
#include "server/core/link/link.h"
#include "server/core/process/sample_timer.h"
#include "server/protocol/control.pb.h"

namespace acceld::worker {

// The error for a worker that has sent something wrong.
absl::Status Misbehaved(const absl::Status& fault);

class RingMessageChannel final : public MessageChannel {
 public:
  RingMessageChannel(SharedMemory rings, Fd doorbell, Fd control, Waker waker,
                     std::shared_ptr<SampleTimer> samples);

  void Send(std::string_view messages) override;
  size_t backlog() const override { return backlog_.load(std::memory_order_relaxed); }
  absl::Status SendControl(const ControlRequest& request, int attachment) override;
  void BeginPolling() override { pollers_.fetch_add(1); }
  bool Poll() override;
  void EndPolling() override;
  bool finished() const override { return finished_.load(std::memory_order_relaxed); }

  // Wakes the worker's thread, whose TakeWake then returns the first such `cause`.
  void Stop(absl::Status cause);

  void StartReceiving(Listener& listener);
  // Returns what the worker said was wrong, if anything.
  absl::Status StopReceiving(bool drain);
  // Whether another thread is reading the replies.
  bool has_pollers() const { return pollers_.load() > 0; }
  // Whether the worker has sent its last message.
  bool said_lost() const { return said_lost_.load(); }

  int wake_fd() const { return waker_.fd(); }
  int control_fd() const { return control_.get(); }
  // As RingChannel::Sleep.
  bool Sleep(std::span<pollfd> others, RingChannel::Until until) {
    return rings_.Sleep(others, until);
  }
  absl::Status TakeWake();

 private:
  absl::StatusOr<bool> Exchange() ABSL_EXCLUSIVE_LOCKS_REQUIRED(receive_mutex_);
  absl::Status Decode(uint32_t type, std::string_view body)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(receive_mutex_);

  RingChannel rings_;
  const Fd control_;
  const Waker waker_;
  const std::shared_ptr<SampleTimer> samples_;
  std::atomic<int> pollers_ = 0;
  std::atomic<bool> said_lost_ = false;
  std::atomic<bool> finished_ = false;
  std::atomic<size_t> backlog_ = 0;

  // Also guards the sending half of `rings_`.
  absl::Mutex mutex_;
  absl::Status stop_cause_ ABSL_GUARDED_BY(mutex_);

  // Also guards the receiving half of `rings_`. Taken before the listener's locks.
  absl::Mutex receive_mutex_;
  // Null unless the worker is being served.
  Listener* listener_ ABSL_GUARDED_BY(receive_mutex_) = nullptr;
  std::vector<Reply> replies_ ABSL_GUARDED_BY(receive_mutex_);
  absl::Status lost_ ABSL_GUARDED_BY(receive_mutex_);
};

}  // namespace acceld::worker

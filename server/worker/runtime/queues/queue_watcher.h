// Waits for a queue on a thread of its own, so that the main thread can sleep on descriptors.
#pragma once

#include <cstdint>
#include <thread>

#include "absl/base/thread_annotations.h"
#include "absl/synchronization/mutex.h"
#include "backends/backend.h"
#include "base/ipc/socket.h"

namespace acceld::worker {

class QueueWatcher {
 public:
  QueueWatcher(backend::Queue& queue, const Waker& waker);
  QueueWatcher(const QueueWatcher&) = delete;
  QueueWatcher& operator=(const QueueWatcher&) = delete;
  // The queue has reached every value that was watched.
  ~QueueWatcher();

  // Wakes the waker once the queue has reached `value`, or the device is lost.
  void Watch(uint64_t value);

 private:
  void Run();

  backend::Queue& queue_;
  const Waker& waker_;
  absl::Mutex mutex_;
  absl::CondVar changed_;
  uint64_t wanted_ ABSL_GUARDED_BY(mutex_) = 0;
  bool stopping_ ABSL_GUARDED_BY(mutex_) = false;
  std::thread thread_;
};

}  // namespace acceld::worker

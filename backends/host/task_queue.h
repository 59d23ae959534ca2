// A queue that runs tasks on a thread of its own.
#pragma once

#include <cstdint>
#include <deque>
#include <memory>
#include <thread>
#include <utility>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/functional/any_invocable.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/time.h"
#include "backends/backend.h"

namespace acceld::backend::host {

// Work for a queue's thread. An error loses the device.
using Task = absl::AnyInvocable<absl::Status()>;

class TaskQueue : public Queue {
 public:
  TaskQueue();
  ~TaskQueue() override;

  absl::Status EnqueueWait(const Queue& other, uint64_t value) override;
  absl::Status Signal(uint64_t value) override;
  absl::Status EnqueueTimestamp() override;
  absl::StatusOr<int64_t> TakeTimestamp() override;
  absl::StatusOr<uint64_t> Completed() override;
  absl::StatusOr<uint64_t> Wait(uint64_t value, absl::Duration timeout) override;

 protected:
  // It starts with the next Signal.
  void Record(Task task) { recorded_.push_back(std::move(task)); }
  // Starts the recorded tasks, and waits for all.
  absl::Status Finish();

 private:
  class Timeline;

  void Start();
  void Run();

  // Shared with the tasks of other queues that wait for it.
  const std::shared_ptr<Timeline> timeline_;
  std::vector<Task> recorded_;

  absl::Mutex mutex_;
  absl::CondVar work_arrived_;
  absl::CondVar work_ended_;
  std::vector<Task> started_ ABSL_GUARDED_BY(mutex_);
  std::deque<int64_t> timestamps_ ABSL_GUARDED_BY(mutex_);
  // Whether the thread has tasks beside those, and whether it has ended with an error.
  bool running_ ABSL_GUARDED_BY(mutex_) = false;
  bool failed_ ABSL_GUARDED_BY(mutex_) = false;
  bool stopping_ ABSL_GUARDED_BY(mutex_) = false;
  std::thread thread_;
};

}  // namespace acceld::backend::host

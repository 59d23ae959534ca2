// Runs the work of many sessions so that none of them waits for another.
//
// One thread, the leader, takes events from a source and runs their tasks itself, because waking
// another thread takes longer than most tasks do. Two rules keep a task from delaying the others:
//
// - A session with a long task, now or recently, gets a thread of its own.
// - If the leader stays in one task for about a millisecond, whether it computes or waits for a
//   lock, another thread becomes the leader. The former leader is then that session's own thread.
//
// So there is at most one thread for each session that has work, and none runs while all are idle.
// Both rules cost wake-ups, which a daemon with one session is spared: there the first does not
// apply, and the second allows 10 ms.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <functional>
#include <memory>
#include <utility>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/functional/any_invocable.h"
#include "absl/functional/function_ref.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/time.h"
#include "base/os/spin.h"
#include "server/rpc/threads/thread_pool.h"

namespace acceld::rpc {

// What a strand's thread polls between tasks, for as long as it is polling anyway.
class Poller {
 public:
  virtual ~Poller() = default;
  // Returns whether there was anything to do. It may block, as a task may.
  virtual bool Poll() = 0;
  // No Poll follows until the next StartPolling. It must not block.
  virtual void StopPolling() = 0;
  // Whether a result is due, which is worth polling longer for.
  virtual bool awaiting() const = 0;
};

// The work of one session. Its tasks and polls run one at a time, and its tasks run in order.
// Only its own tasks may call it.
class Strand {
 public:
  using Task = absl::AnyInvocable<void()>;

  // `poller` replaces any earlier one, and must exist until StopPolling.
  void StartPolling(Poller& poller);
  void StopPolling();

 private:
  friend class EventLoop;

  // Runs `work`, and records how long it took.
  void Measure(absl::FunctionRef<void()> work);
  // Whether it has recently taken more than its share of the leader's time.
  bool IsSlow() const;
  // Polls once, and renews `spin` if there was anything to do.
  void Poll(SpinWindow& spin);
  bool awaiting() const { return poller_ != nullptr && poller_->awaiting(); }

  // These belong to the strand's own thread if it has one, and otherwise to the leader.
  Poller* poller_ = nullptr;
  absl::Time slow_until_ = absl::InfinitePast();

  // These change under the loop's lock.
  bool has_thread_ = false;
  std::deque<Task> tasks_;
  std::atomic<bool> has_tasks_ = false;
};

class EventLoop {
 public:
  struct Event {
    // Null if there is nothing to run.
    std::shared_ptr<Strand> strand;
    Strand::Task task;
    // Whether it is known to be too long for the leader.
    bool is_long = false;
  };
  // Sets the event if there is one, or with `wait` once there is one. Returns false when there will
  // be no more. Only the leader calls it, so it must wait for nothing that a task can hold.
  using Source = std::function<bool(bool wait, Event& event)>;

  // `is_shared` says whether there are several sessions. It must be quick, and take no lock.
  EventLoop(
      Source source, size_t max_strands, std::function<bool()> is_shared = [] { return true; })
      : source_(std::move(source)), is_shared_(std::move(is_shared)), threads_(max_strands + 1) {}

  // Returns once the source has ended and all tasks have run. The calling thread only watches the
  // leader.
  void Run();

 private:
  void Lead();
  // These three return false if the calling thread is no longer the leader.
  bool PollStrands(SpinWindow& spin);
  bool Deliver(Event& event, SpinWindow& spin);
  bool RunTurn(Strand& strand, SpinWindow& spin, absl::FunctionRef<void()> work);
  bool WouldDelayOthers(const Strand& strand) const { return is_shared_() && strand.IsSlow(); }
  // Returns false if the leader should run the task itself.
  bool HandOff(Event& event);
  // The strand's own thread. It returns when the strand has nothing more to do.
  void Serve(Strand& strand);
  void ReplaceLeader() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  const Source source_;
  const std::function<bool()> is_shared_;
  // The strands that the leader polls. The leader uses this between its turns, and ReplaceLeader
  // during one.
  std::vector<std::shared_ptr<Strand>> polled_;
  // How many strands are on threads of their own.
  std::atomic<int> serving_ = 0;

  absl::Mutex mutex_;
  absl::CondVar changed_;
  // A turn is one task or poll on the leader. `current_` is null between turns.
  uint64_t turns_ ABSL_GUARDED_BY(mutex_) = 0;
  Strand* current_ ABSL_GUARDED_BY(mutex_) = nullptr;
  // Whether Run sleeps until the next turn.
  bool idle_ ABSL_GUARDED_BY(mutex_) = false;
  bool finished_ ABSL_GUARDED_BY(mutex_) = false;
  ThreadPool threads_;
};

}  // namespace acceld::rpc

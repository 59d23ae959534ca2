#include "server/rpc/threads/event_loop.h"

#include <algorithm>
#include <memory>
#include <utility>

#include "absl/functional/function_ref.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/time.h"
#include "base/clock.h"
#include "base/os/spin.h"

namespace acceld::rpc {
namespace {

// Each lengthens the leader's polling loop. Any others are not polled.
constexpr size_t kMaxPolledStrands = 4;
// The leader is replaced once a turn has lasted from one check to the next.
constexpr absl::Duration kLeaderCheckInterval = absl::Microseconds(500);
// With one session, only calls that have none can be waiting.
constexpr absl::Duration kUnsharedCheckInterval = absl::Milliseconds(5);

// A turn may take about as long as a client's round trip. The time beyond that adds up, and is
// forgotten at a rate that lets a strand have 1% of the leader's time for long turns.
constexpr absl::Duration kShortTurn = absl::Microseconds(50);
constexpr int kPenaltyFactor = 100;
// So that one interrupt or page fault does not make a strand slow.
constexpr absl::Duration kToleratedPenalty = absl::Milliseconds(50);
constexpr absl::Duration kMaxPenalty = absl::Milliseconds(200);

}  // namespace

void Strand::StartPolling(Poller& poller) {
  if (poller_ != &poller) StopPolling();
  poller_ = &poller;
}

void Strand::StopPolling() {
  if (Poller* poller = std::exchange(poller_, nullptr)) poller->StopPolling();
}

void Strand::Measure(absl::FunctionRef<void()> work) {
  const absl::Time start = MonotonicNow();
  work();
  const absl::Time end = MonotonicNow();
  const absl::Duration excess = end - start - kShortTurn;
  if (excess <= absl::ZeroDuration()) return;
  slow_until_ = std::min(std::max(slow_until_, end - kToleratedPenalty) + excess * kPenaltyFactor,
                         end + kMaxPenalty);
}

bool Strand::IsSlow() const { return MonotonicNow() < slow_until_; }

void Strand::Poll(SpinWindow& spin) {
  if (poller_->Poll()) spin.Renew();
}

void EventLoop::Run() {
  threads_.Run([this] { Lead(); });
  {
    const absl::MutexLock lock(mutex_);
    while (!finished_) {
      const uint64_t seen = turns_;
      changed_.WaitWithTimeout(&mutex_,
                               is_shared_() ? kLeaderCheckInterval : kUnsharedCheckInterval);
      if (turns_ != seen) continue;
      if (current_ != nullptr) ReplaceLeader();
      idle_ = true;
      while (idle_ && !finished_) changed_.Wait(&mutex_);
    }
  }
  threads_.Join();
}

void EventLoop::ReplaceLeader() {
  Strand* strand = std::exchange(current_, nullptr);
  strand->has_thread_ = true;
  std::erase_if(polled_, [&](const auto& each) { return each.get() == strand; });
  threads_.Run([this] { Lead(); });
}

void EventLoop::Lead() {
  SpinWindow spin;
  while (true) {
    // A strand's own thread would otherwise wait for this one to wake between two long tasks.
    const bool awaiting = serving_ > 0 || std::ranges::any_of(polled_, &Strand::awaiting);
    const bool polling = spin.Continue(awaiting);
    if (!PollStrands(spin)) return;
    Event event;
    if (!source_(/*wait=*/!polling, event)) break;
    if (event.strand == nullptr) continue;
    if (!Deliver(event, spin)) return;
    spin.Renew();
  }
  const absl::MutexLock lock(mutex_);
  finished_ = true;
  changed_.Signal();
}

bool EventLoop::PollStrands(SpinWindow& spin) {
  for (const std::shared_ptr<Strand>& entry : polled_) {
    // NOLINTNEXTLINE(performance-unnecessary-copy-initialization): ReplaceLeader erases the entry.
    const std::shared_ptr<Strand> strand = entry;
    if (!spin.open() || WouldDelayOthers(*strand)) strand->StopPolling();
    if (strand->poller_ != nullptr && !RunTurn(*strand, spin, [&] { strand->Poll(spin); }))
      return false;
  }
  std::erase_if(polled_, [](const auto& strand) { return strand->poller_ == nullptr; });
  return true;
}

bool EventLoop::Deliver(Event& event, SpinWindow& spin) {
  if (HandOff(event)) return true;
  const bool listed = std::ranges::count(polled_, event.strand) > 0;
  const bool polled = listed || polled_.size() < kMaxPolledStrands;
  if (polled && !listed) polled_.push_back(event.strand);
  return RunTurn(*event.strand, spin, [&] {
    std::exchange(event.task, nullptr)();
    if (!polled) event.strand->StopPolling();
  });
}

bool EventLoop::HandOff(Event& event) {
  Strand& strand = *event.strand;
  const absl::MutexLock lock(mutex_);
  if (!strand.has_thread_) {
    if (!is_shared_() || (!event.is_long && !strand.IsSlow())) return false;
    if (!threads_.TryRun([this, own = event.strand] { Serve(*own); })) return false;
    strand.has_thread_ = true;
    std::erase(polled_, event.strand);
  }
  strand.tasks_.push_back(std::move(event.task));
  strand.has_tasks_ = true;
  return true;
}

bool EventLoop::RunTurn(Strand& strand, SpinWindow& spin, absl::FunctionRef<void()> work) {
  {
    const absl::MutexLock lock(mutex_);
    ++turns_;
    current_ = &strand;
    if (std::exchange(idle_, false)) changed_.Signal();
  }
  strand.Measure(work);
  {
    const absl::MutexLock lock(mutex_);
    if (!strand.has_thread_) {
      current_ = nullptr;
      return true;
    }
  }
  spin.Close();
  Serve(strand);
  return false;
}

void EventLoop::Serve(Strand& strand) {
  ++serving_;
  SpinWindow spin;
  while (true) {
    Strand::Task task;
    {
      const absl::MutexLock lock(mutex_);
      if (!strand.tasks_.empty()) {
        task = std::move(strand.tasks_.front());
        strand.tasks_.pop_front();
        strand.has_tasks_ = !strand.tasks_.empty();
      } else if (strand.poller_ == nullptr) {
        strand.has_thread_ = false;
        --serving_;
        return;
      }
    }
    if (task != nullptr) {
      // Only a few threads may poll at once, and a long task must not keep the leader from it.
      spin.Close();
      strand.Measure(task);
      spin.Renew();
    }
    do {
      if (!spin.Continue(strand.awaiting()) || !WouldDelayOthers(strand)) strand.StopPolling();
      if (strand.poller_ != nullptr) strand.Measure([&] { strand.Poll(spin); });
    } while (strand.poller_ != nullptr && !strand.has_tasks_);
  }
}

}  // namespace acceld::rpc

#include "server/rpc/threads/event_loop.h"

#include <gtest/gtest.h>

#include <atomic>
#include <cstdlib>
#include <deque>
#include <memory>
#include <numeric>
#include <set>
#include <thread>
#include <utility>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/synchronization/mutex.h"
#include "absl/synchronization/notification.h"
#include "tests/support/fixtures.h"

namespace acceld::rpc {
namespace {

constexpr size_t kMaxStrands = 16;

bool Happens(const absl::Notification& event) {
  return event.WaitForNotificationWithTimeout(test::kTestTimeout);
}

// A running loop, whose events come from Post.
class EventLoopTest : public ::testing::Test {
 protected:
  // NOLINTNEXTLINE(concurrency-mt-unsafe): no other thread exists yet.
  static void SetUpTestSuite() { setenv("ACCELD_POLLING", "on", /*replace=*/1); }

  void Post(const std::shared_ptr<Strand>& strand, Strand::Task task, bool is_long = false) {
    const absl::MutexLock lock(mutex_);
    events_.push_back({strand, std::move(task), is_long});
    changed_.Signal();
  }

  // Whether a task of a new strand runs.
  bool ServesAnotherStrand() {
    const auto ran = std::make_shared<absl::Notification>();
    Post(std::make_shared<Strand>(), [ran] { ran->Notify(); });
    return Happens(*ran);
  }

  // Releases the tasks that wait for `release_`, and waits for all tasks.
  void Finish() {
    release_.Notify();
    {
      const absl::MutexLock lock(mutex_);
      closed_ = true;
      changed_.Signal();
    }
    thread_.join();
  }

  absl::Notification release_;
  // The thread that read the source last.
  std::atomic<std::thread::id> leader_;

 private:
  bool Next(bool wait, EventLoop::Event& event) {
    leader_ = std::this_thread::get_id();
    const absl::MutexLock lock(mutex_);
    while (wait && events_.empty() && !closed_) changed_.Wait(&mutex_);
    if (events_.empty()) return !closed_;
    event = std::move(events_.front());
    events_.pop_front();
    return true;
  }

  absl::Mutex mutex_;
  absl::CondVar changed_;
  std::deque<EventLoop::Event> events_ ABSL_GUARDED_BY(mutex_);
  bool closed_ ABSL_GUARDED_BY(mutex_) = false;
  EventLoop loop_{[this](bool wait, EventLoop::Event& event) { return Next(wait, event); },
                  kMaxStrands};
  std::thread thread_{[this] { loop_.Run(); }};
};

TEST_F(EventLoopTest, ATaskThatIsKnownToBeLongDoesNotRunOnTheLeader) {
  absl::Notification ran;
  const auto task = [&] {
    EXPECT_NE(std::this_thread::get_id(), leader_.load());
    ran.Notify();
  };
  Post(std::make_shared<Strand>(), task, /*is_long=*/true);
  EXPECT_TRUE(Happens(ran));
  Finish();
}

TEST_F(EventLoopTest, BlockedTasksDelayNoOtherStrand) {
  for (size_t blocked = 1; blocked < kMaxStrands; ++blocked) {
    Post(std::make_shared<Strand>(), [this] { release_.WaitForNotification(); });
    EXPECT_TRUE(ServesAnotherStrand()) << blocked;
  }
  Finish();
}

TEST_F(EventLoopTest, TasksBehindABlockedOneKeepTheirOrderAndTakeNoMoreThreads) {
  const auto strand = std::make_shared<Strand>();
  std::vector<int> expected(1000);
  std::iota(expected.begin(), expected.end(), 0);
  std::vector<int> order;
  std::set<std::thread::id> threads;
  for (const int number : expected) {
    Post(strand, [&, number] {
      release_.WaitForNotification();
      order.push_back(number);
      threads.insert(std::this_thread::get_id());
    });
  }
  EXPECT_TRUE(ServesAnotherStrand());
  Finish();
  EXPECT_EQ(order, expected);
  EXPECT_EQ(threads.size(), 1U);
}

TEST_F(EventLoopTest, MoreBlockedStrandsThanTheLimitGetNoMoreThreads) {
  absl::Mutex mutex;
  std::multiset<std::thread::id> threads;
  for (size_t i = 0; i < 3 * kMaxStrands; ++i) {
    Post(std::make_shared<Strand>(), [&] {
      {
        const absl::MutexLock lock(mutex);
        threads.insert(std::this_thread::get_id());
      }
      release_.WaitForNotification();
    });
  }
  EXPECT_TRUE(test::Eventually([&] {
    const absl::MutexLock lock(mutex);
    return threads.size() > kMaxStrands;
  }));
  Finish();
  EXPECT_EQ(threads.size(), 3 * kMaxStrands);
  EXPECT_EQ(std::set(threads.begin(), threads.end()).size(), kMaxStrands + 1);
}

class BlockingPoller final : public Poller {
 public:
  explicit BlockingPoller(const absl::Notification& release) : release_(release) {}

  bool Poll() override {
    polling = polled = true;
    release_.WaitForNotification();
    return false;
  }
  void StopPolling() override { polling = false; }
  bool awaiting() const override { return true; }

  std::atomic<bool> polled = false;
  std::atomic<bool> polling = false;

 private:
  const absl::Notification& release_;
};

TEST_F(EventLoopTest, ABlockedPollDelaysNoOtherStrandAndIsStoppedAfterwards) {
  const auto strand = std::make_shared<Strand>();
  BlockingPoller poller(release_);
  // A thread that loses its core for long enough goes to sleep without polling.
  EXPECT_TRUE(test::Eventually([&] {
    Post(strand, [&] { strand->StartPolling(poller); });
    return poller.polled.load();
  }));
  EXPECT_TRUE(ServesAnotherStrand());
  Post(strand, [&] { strand->StopPolling(); });
  Finish();
  EXPECT_FALSE(poller.polling);
}

TEST_F(EventLoopTest, PollingStopsWhenNothingHappens) {
  const auto strand = std::make_shared<Strand>();
  absl::Notification released;
  released.Notify();
  BlockingPoller poller(released);
  EXPECT_TRUE(test::Eventually([&] {
    Post(strand, [&] { strand->StartPolling(poller); });
    return poller.polled.load();
  }));
  EXPECT_TRUE(test::Eventually([&] { return !poller.polling; }));
  Finish();
}

}  // namespace
}  // namespace acceld::rpc

#include "server/core/accounting/pressure.h"

#include <cstddef>
#include <utility>

namespace acceld::core {
namespace {

// Sessions come and go, so the number of budgets alone does not bound an inbox.
constexpr size_t kMaxUnread = 1024;

}  // namespace

PressureFeed::Subscription::Subscription(PressureFeed& feed) : feed_(feed) {
  const absl::MutexLock lock(feed_.mutex_);
  inbox_ = feed_.inboxes_.emplace(feed_.inboxes_.end());
}

PressureFeed::Subscription::~Subscription() {
  const absl::MutexLock lock(feed_.mutex_);
  feed_.inboxes_.erase(inbox_);
}

std::optional<v1::PressureEvent> PressureFeed::Subscription::Next(absl::Duration timeout) {
  const absl::MutexLock lock(feed_.mutex_);
  if (inbox_->empty()) feed_.published_.WaitWithTimeout(&feed_.mutex_, timeout);
  if (inbox_->empty()) return std::nullopt;
  v1::PressureEvent event = std::move(inbox_->front());
  inbox_->pop_front();
  return event;
}

void PressureFeed::Publish(const v1::PressureEvent& event) {
  const absl::MutexLock lock(mutex_);
  for (auto& inbox : inboxes_) {
    std::erase_if(inbox, [&](const v1::PressureEvent& unread) {
      return unread.level() == event.level() && unread.budget().name() == event.budget().name();
    });
    if (inbox.size() == kMaxUnread) inbox.pop_front();
    inbox.push_back(event);
  }
  published_.SignalAll();
}

}  // namespace acceld::core

#include "server/core/scheduling/trace.h"

#include <cstddef>

namespace acceld::core {
namespace {

constexpr size_t kMaxWaitingEvents = 65536;
// The text in an event is cut short, so that this many fit a client's 4 MiB.
constexpr int kEventsInMessage = 4096;

}  // namespace

bool Trace::Wants(uint64_t session, std::string_view name) const {
  if (request_.has_id()) return request_.id() == session;
  return !request_.has_name() || request_.name() == name;
}

void Trace::Begin(uint64_t session, std::string_view name) {
  const absl::MutexLock lock(mutex_);
  heading_.set_session(session);
  heading_.set_name(name);
  has_news_ = true;
}

void Trace::Add(v1::TraceEvent event) {
  const absl::MutexLock lock(mutex_);
  if (events_.size() < kMaxWaitingEvents) {
    events_.push_back(std::move(event));
  } else {
    heading_.set_dropped_events(heading_.dropped_events() + 1);
  }
  has_news_ = true;
}

void Trace::End() {
  const absl::MutexLock lock(mutex_);
  ended_ = true;
}

std::optional<v1::TraceSessionResponse> Trace::Take() {
  const absl::MutexLock lock(mutex_);
  if (!has_news_) return std::nullopt;
  v1::TraceSessionResponse message = heading_;
  heading_.clear_dropped_events();
  for (; !events_.empty() && message.events_size() < kEventsInMessage; events_.pop_front()) {
    *message.add_events() = std::move(events_.front());
  }
  has_news_ = !events_.empty();
  return message;
}

bool Trace::exhausted() const {
  const absl::MutexLock lock(mutex_);
  return ended_ && !has_news_;
}

}  // namespace acceld::core

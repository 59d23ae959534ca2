#include "acceld/internal/unreported.h"

#include <algorithm>
#include <cstddef>
#include <utility>

#include "acceld/internal/callers.h"
#include "base/api/errors.h"

namespace acceld::internal {
namespace {

constexpr size_t kMaxUnreported = 65'536;

// The loss of a device has no cause of its own, so each of its queues stands for one.
CauseId CauseAt(const absl::Status& error, Point point) {
  const CauseId cause = CauseId::Of(error);
  return cause == CauseId{} ? CauseId{point.timeline, 0} : cause;
}

}  // namespace

void Unreported::Add(Entry entry, uint64_t last) {
  const CauseId cause = CauseAt(entry.error, entry.point);
  if (const auto* told = reported_.Find(cause)) {
    const auto latest = std::ranges::find(*told, entry.point.timeline, &Point::timeline);
    if (entry.point.timeline == 0 || (latest != told->end() && latest->value >= last)) return;
  }
  const auto is_same = [&](uint64_t number) {
    const auto known = entries_.find(number);
    return known != entries_.end() && known->second.caller == entry.caller &&
           known->second.point.timeline == entry.point.timeline;
  };
  const auto same_cause = by_cause_.find(cause);
  if (same_cause != by_cause_.end() && std::ranges::any_of(same_cause->second, is_same)) return;
  if (entries_.size() == kMaxUnreported) {
    ++dropped_;
    return;
  }
  entries_.emplace(++last_number_, std::move(entry));
  if (cause != CauseId{}) by_cause_[cause].push_back(last_number_);
}

void Unreported::Reported(const absl::Status& error, Point point, std::vector<Point> latest) {
  const CauseId cause = CauseAt(error, point);
  if (cause == CauseId{}) return;
  if (const auto numbers = by_cause_.extract(cause)) {
    for (const uint64_t number : numbers.mapped()) entries_.erase(number);
  }
  reported_[cause] = std::move(latest);
}

void Unreported::ForgetQueue(uint64_t queue) {
  std::erase_if(entries_, [&](const auto& entry) { return entry.second.point.timeline == queue; });
  if (entries_.empty()) by_cause_.clear();
}

std::optional<Unreported::Entry> Unreported::Take(absl::FunctionRef<bool(const Entry&)> wanted) {
  const auto first = std::ranges::find_if(entries_, [&](const auto& entry) {
    return wanted(entry.second) && !IsAnotherLiveCaller(entry.second.caller);
  });
  if (first != entries_.end()) return std::move(entries_.extract(first).mapped());
  if (dropped_ == 0) return std::nullopt;
  return Entry{.error = LimitExceeded(std::exchange(dropped_, 0),
                                      " more commands failed; there were too many to keep their "
                                      "errors")};
}

}  // namespace acceld::internal

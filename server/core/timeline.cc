#include "server/core/timeline.h"

#include <algorithm>

#include "base/errors.h"

namespace acceld::core {

uint64_t Timeline::Submit() {
  ++submitted_;
  if (halted_) {
    failures_.back().last = submitted_;
    EndSkipped();
  }
  return submitted_;
}

void Timeline::Advance(uint64_t value) {
  ended_ = std::max(ended_, value);
  EndSkipped();
}

void Timeline::EndSkipped() {
  if (halted_ && ended_ + 1 >= failures_.back().first) ended_ = submitted_;
}

void Timeline::Fail(uint64_t value, const absl::Status& error) {
  if (halted_ && failures_.back().first <= value) return;
  Halt(value, error);
}

void Timeline::Lose(const absl::Status& error) {
  if (lost_) return;
  Halt(ended_ + 1, error);
  lost_ = true;
}

void Timeline::Halt(uint64_t first, const absl::Status& error) {
  // Nobody can have seen a failure that has not ended, so an earlier one takes its place.
  if (halted_ && failures_.back().first > ended_) failures_.pop_back();
  failures_.push_back({first, submitted_, error, Inherit(error)});
  halted_ = true;
  if (failures_.size() > kKeptFailures) {
    failures_.pop_front();
    const absl::Status forgotten =
        MakeError(v1::ERROR_REASON_OUTCOME_FORGOTTEN,
                  absl::StrCat("the sync point has ended, but its queue has failed ", kKeptFailures,
                               " times since, and its outcome is no longer kept"));
    failures_.front() = {1, failures_.front().last, forgotten, forgotten};
  }
  EndSkipped();
}

bool Timeline::Resume(uint64_t seen) {
  const auto failure = UnseenFailure();
  if (!failure || seen < *failure) return false;
  loss_seen_ = lost_;
  halted_ = lost_;
  return !halted_;
}

std::optional<absl::Status> Timeline::Outcome(uint64_t value) const {
  if (value > ended_) return std::nullopt;
  const auto failure = std::ranges::lower_bound(failures_, value, {}, &Failure::last);
  if (failure == failures_.end() || value < failure->first) return absl::OkStatus();
  return value == failure->first ? failure->error : failure->inherited;
}

std::optional<uint64_t> Timeline::UnseenFailure() const {
  if (!halted_ || loss_seen_ || failures_.back().first > ended_) return std::nullopt;
  return failures_.back().first;
}

void Timeline::ForEachFailure(
    uint64_t after, absl::FunctionRef<void(uint64_t, uint64_t, const absl::Status&)> visit) const {
  for (auto failure = std::ranges::upper_bound(failures_, after, {}, &Failure::last);
       failure != failures_.end() && failure->first <= ended_; ++failure) {
    visit(std::max(failure->first, after + 1), failure->last,
          failure->first > after ? failure->error : failure->inherited);
  }
}

}  // namespace acceld::core

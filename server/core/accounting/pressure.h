// Hands pressure events to subscribers, without letting a slow one delay anything. Thread-safe.
#pragma once

#include <deque>
#include <list>
#include <optional>

#include "absl/base/thread_annotations.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/time.h"
#include "acceld/v1/session.pb.h"

namespace acceld::core {

class PressureFeed {
 public:
  class Subscription {
   public:
    explicit Subscription(PressureFeed& feed);
    Subscription(const Subscription&) = delete;
    Subscription& operator=(const Subscription&) = delete;
    ~Subscription();

    // Nothing if none comes within `timeout`.
    std::optional<v1::PressureEvent> Next(absl::Duration timeout);

   private:
    PressureFeed& feed_;
    std::list<std::deque<v1::PressureEvent>>::iterator inbox_;
  };

  // An unread event of the same budget and level is replaced.
  void Publish(const v1::PressureEvent& event);

 private:
  absl::Mutex mutex_;
  absl::CondVar published_;
  std::list<std::deque<v1::PressureEvent>> inboxes_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace acceld::core

// Hardware that has a worker which will not die, as when its driver is stuck. No other worker
// starts there until that one has gone. Thread-safe.
#pragma once

#include <atomic>
#include <memory>
#include <set>
#include <string>

#include "absl/base/log_severity.h"
#include "absl/base/thread_annotations.h"
#include "absl/synchronization/mutex.h"
#include "acceld/v1/device.pb.h"
#include "server/log/log.h"

namespace acceld::core {

class Quarantine {
 public:
  // Keeps the hardware out of use, under every backend, until it is destroyed.
  using Entry = std::shared_ptr<void>;

  Entry Add(const v1::Device& device) {
    log::Write(absl::LogSeverity::kError, {{"device", device.name()}},
               "quarantined: a worker on it will not die");
    const absl::MutexLock lock(mutex_);
    return Entry(this, [this, name = device.name(), entry = uuids_.insert(device.uuid())](void*) {
      log::Write(absl::LogSeverity::kInfo, {{"device", name}},
                 "no longer waiting for its stuck worker");
      const absl::MutexLock lock(mutex_);
      uuids_.erase(entry);
    });
  }

  bool Contains(const v1::Device& device) const {
    const absl::MutexLock lock(mutex_);
    return uuids_.contains(device.uuid());
  }

  // The daemon is stopping, and leaves such workers behind.
  void GiveUp() { given_up_ = true; }
  bool given_up() const { return given_up_.load(); }

 private:
  mutable absl::Mutex mutex_;
  std::multiset<std::string> uuids_ ABSL_GUARDED_BY(mutex_);
  std::atomic<bool> given_up_ = false;
};

}  // namespace acceld::core

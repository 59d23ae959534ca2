// Finds the host's devices, at start and again on request.
#pragma once

#include <cstdint>

#include "absl/base/thread_annotations.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/time.h"
#include "base/thread_group.h"
#include "server/config/flags.h"
#include "server/core/catalog/catalog.h"
#include "server/core/core.h"

namespace acceld {

// Blocks while the probes run. Fails if the sandbox is strict and has gaps. With `only_retry`, it
// keeps what `previous` has, but for the backends that lack a device which may have been busy.
absl::StatusOr<core::Catalog> FindDevices(const config::Config& config,
                                          const core::Catalog* previous = nullptr,
                                          bool only_retry = false);
// Logs what differs from `previous`, or else all.
void LogCatalog(const core::Catalog& catalog, const core::Catalog* previous = nullptr);

// Searches again on a thread of its own, since a driver may take long, and gives the core the
// result. It also retries by itself, at growing intervals, while a device may be missing only
// because it was busy. Its destructor waits for a search in progress. Thread-safe.
class DeviceSearch {
 public:
  DeviceSearch(const config::Config& config, core::Core& core);
  ~DeviceSearch();

  // Returns at once. Requests that come during a search are all served by one more.
  void Request();

 private:
  enum class Work : uint8_t { kNone, kRetry, kSearch };

  void Start() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void SearchWhileWanted();
  Work AwaitWork(absl::Duration retry_delay);
  absl::Status Search(bool only_retry);

  const config::Config& config_;
  core::Core& core_;
  absl::Mutex mutex_;
  absl::CondVar changed_;
  bool stopping_ ABSL_GUARDED_BY(mutex_) = false;
  bool requested_ ABSL_GUARDED_BY(mutex_) = false;
  bool running_ ABSL_GUARDED_BY(mutex_) = false;
  ThreadGroup threads_;
};

}  // namespace acceld

// Finds the host's devices, at start and again on request.
#pragma once

#include "absl/base/thread_annotations.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "base/thread_group.h"
#include "server/config/flags.h"
#include "server/core/catalog/catalog.h"
#include "server/core/core.h"

namespace acceld {

// Blocks while the probes run. Fails if the sandbox is strict and has gaps.
absl::StatusOr<core::Catalog> FindDevices(const config::Config& config,
                                          const core::Catalog* previous = nullptr);
// Logs what differs from `previous`, or else all.
void LogCatalog(const core::Catalog& catalog, const core::Catalog* previous = nullptr);

// Searches again on a thread of its own, since a driver may take long, and gives the core the
// result. Its destructor waits for a search in progress. Thread-safe.
class DeviceSearch {
 public:
  DeviceSearch(const config::Config& config, core::Core& core) : config_(config), core_(core) {}

  // Returns at once. Requests that come during a search are all served by one more.
  void Request();

 private:
  void SearchWhileRequested();
  absl::Status Search();

  const config::Config& config_;
  core::Core& core_;
  absl::Mutex mutex_;
  bool requested_ ABSL_GUARDED_BY(mutex_) = false;
  bool running_ ABSL_GUARDED_BY(mutex_) = false;
  ThreadGroup threads_;
};

}  // namespace acceld

// Reads the hardware's sensors through short-lived workers, and only while somebody scrapes. A
// driver that hangs costs a scrape two seconds. Thread-safe.
#pragma once

#include <future>

#include "absl/base/thread_annotations.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/time.h"
#include "server/core/catalog/catalog.h"
#include "server/core/process/probe.h"

namespace acceld::metrics {

class SensorReader {
 public:
  explicit SensorReader(worker::ProbeOptions options);

  // Nothing where there is no recent reading.
  worker::SensorReadings Read(const core::Catalog& catalog);

 private:
  worker::ProbeOptions options_;

  absl::Mutex mutex_;
  std::shared_future<worker::SensorReadings> latest_ ABSL_GUARDED_BY(mutex_);
  absl::Time asked_at_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace acceld::metrics

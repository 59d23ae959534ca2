// The daemon's Prometheus metrics. Every label comes from a fixed set. Thread-safe.
#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "absl/time/time.h"
#include "server/core/core.h"
#include "server/core/process/probe.h"
#include "server/core/util/observer.h"

namespace acceld::metrics {

class Metrics : public core::Observer {
 public:
  static std::unique_ptr<Metrics> Create(const worker::ProbeOptions& workers);

  virtual void CallEnded(std::string_view method, const absl::Status& status,
                         absl::Duration latency) = 0;
  // The text format, with gauges read from `core` now.
  virtual std::string Render(const core::Core& core) = 0;
};

}  // namespace acceld::metrics

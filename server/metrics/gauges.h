// The metrics that are read from the daemon's state at each scrape. Thread-safe.
#pragma once

#include <prometheus/labels.h>
#include <prometheus/metric_family.h>

#include <vector>

#include "acceld/v1/device.pb.h"
#include "server/core/core.h"
#include "server/core/process/probe.h"

namespace acceld::metrics {

prometheus::Labels DeviceLabels(const v1::Device& device);

std::vector<prometheus::MetricFamily> ReadGauges(const core::Core& core,
                                                 const worker::SensorReadings& sensors);

}  // namespace acceld::metrics

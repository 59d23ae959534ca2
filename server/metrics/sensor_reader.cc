#include "server/metrics/sensor_reader.h"

#include <algorithm>
#include <string>
#include <utility>
#include <vector>

#include "acceld/v1/device.pb.h"
#include "base/clock.h"

namespace acceld::metrics {
namespace {

constexpr absl::Duration kReadingLife = absl::Seconds(5);
// After a try that gave nothing.
constexpr absl::Duration kSensorPause = absl::Minutes(1);
constexpr absl::Duration kScrapeTimeout = absl::Seconds(2);

std::vector<std::string> GpusIn(const core::Catalog& catalog) {
  std::vector<std::string> uuids;
  for (const core::CatalogDevice& device : catalog.devices()) {
    const v1::DeviceType type = device.info.type();
    if (type != v1::DEVICE_TYPE_CPU && type != v1::DEVICE_TYPE_SOFTWARE &&
        std::ranges::count(uuids, device.info.uuid()) == 0) {
      uuids.push_back(device.info.uuid());
    }
  }
  return uuids;
}

}  // namespace

SensorReader::SensorReader(worker::ProbeOptions options) : options_(std::move(options)) {
  options_.timeout = absl::Seconds(10);
}

worker::SensorReadings SensorReader::Read(const core::Catalog& catalog) {
  const std::vector<std::string> uuids = GpusIn(catalog);
  if (uuids.empty()) return {};
  absl::ReleasableMutexLock lock(mutex_);
  const auto is_done = [](const auto& reading, absl::Duration wait) {
    return reading.wait_for(absl::ToChronoNanoseconds(wait)) == std::future_status::ready;
  };
  if (!latest_.valid() ||
      (is_done(latest_, absl::ZeroDuration()) &&
       MonotonicNow() - asked_at_ > (latest_.get().empty() ? kSensorPause : kReadingLife))) {
    asked_at_ = MonotonicNow();
    latest_ = std::async(std::launch::async, [this, uuids] {
      return worker::ReadSensors(options_, uuids).value_or(worker::SensorReadings());
    });
  }
  const auto reading = latest_;
  lock.Release();
  return is_done(reading, kScrapeTimeout) ? reading.get() : worker::SensorReadings();
}

}  // namespace acceld::metrics

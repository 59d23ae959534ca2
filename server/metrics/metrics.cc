#include "server/metrics/metrics.h"

#include <prometheus/counter.h>
#include <prometheus/histogram.h>
#include <prometheus/registry.h>
#include <prometheus/text_serializer.h>

#include <array>
#include <cstddef>
#include <cstdint>

#include "absl/base/thread_annotations.h"
#include "absl/container/flat_hash_map.h"
#include "absl/synchronization/mutex.h"
#include "acceld/v1/device.pb.h"
#include "acceld/v1/error.pb.h"
#include "acceld/v1/session.pb.h"
#include "base/api/errors.h"
#include "base/api/names.h"
#include "server/metrics/gauges.h"
#include "server/metrics/sensor_reader.h"

namespace acceld::metrics {
namespace {

using prometheus::Counter;
using prometheus::Family;
using prometheus::Histogram;
using prometheus::Labels;
using prometheus::Registry;

Histogram::BucketBoundaries LatencyBuckets() {
  return {25e-6, 100e-6, 250e-6, 1e-3, 2.5e-3, 0.01, 0.025, 0.1, 0.25, 1, 2.5, 10, 60};
}

// In the order of their enums.
constexpr std::array kLosses = {"crash", "time_limit", "resources", "stuck", "failed_start"};
constexpr std::array kLoadResults = {"compiled", "cached", "binary", "failed"};

Labels DeviceLabelsAnd(const v1::Device& device, const std::string& name,
                       const std::string& value) {
  Labels labels = DeviceLabels(device);
  labels[name] = value;
  return labels;
}

// Finds a series by a short key. A family's own search, by labels, takes as long as a launch.
template <typename Series>
class SeriesCache {
 public:
  template <typename Adder>
  Series& Find(std::string_view key, Adder add) {
    const absl::MutexLock lock(mutex_);
    const auto known = series_.find(key);
    return *(known != series_.end() ? known->second : series_[key] = &add());
  }

 private:
  absl::Mutex mutex_;
  absl::flat_hash_map<std::string, Series*> series_ ABSL_GUARDED_BY(mutex_);
};

class PrometheusMetrics final : public Metrics {
 public:
  explicit PrometheusMetrics(const worker::ProbeOptions& workers) : sensors_(workers) {
    // A series that begins at 1 would hide its first event from rate().
    refusals_.Add({});
  }

  void DeviceOffered(const v1::Device& device) override {
    worker_starts_.Add(DeviceLabels(device));
    kernel_time_.Add(DeviceLabels(device));
    for (const char* cause : kLosses) worker_losses_.Add(DeviceLabelsAnd(device, "cause", cause));
  }

  void CommandsReceived(std::string_view command, uint64_t count) override {
    const auto add = [&]() -> Counter& {
      return commands_.Add({{"command", std::string(command)}});
    };
    command_series_.Find(command, add).Increment(static_cast<double>(count));
  }

  void CommandFailed(const absl::Status& error) override { CountError("command", error); }

  void OperationEnded(const v1::Device& device, absl::Duration latency) override {
    const auto add = [&]() -> Histogram& {
      return operation_latency_.Add(DeviceLabels(device), LatencyBuckets());
    };
    latency_series_.Find(device.name(), add).Observe(absl::ToDoubleSeconds(latency));
  }

  void OperationWaited(const v1::Device& device, absl::Duration wait) override {
    const auto add = [&]() -> Histogram& {
      return operation_wait_.Add(DeviceLabels(device), LatencyBuckets());
    };
    wait_series_.Find(device.name(), add).Observe(absl::ToDoubleSeconds(wait));
  }

  void QueueRan(const v1::Device& device, absl::Duration time) override {
    const auto add = [&]() -> Counter& { return kernel_time_.Add(DeviceLabels(device)); };
    kernel_series_.Find(device.name(), add).Increment(absl::ToDoubleSeconds(time));
  }

  void ProgramLoaded(const v1::Device& device, core::LoadResult result,
                     absl::Duration time) override {
    const char* name = kLoadResults.at(static_cast<size_t>(result));
    program_loads_.Add(DeviceLabelsAnd(device, "result", name), LatencyBuckets())
        .Observe(absl::ToDoubleSeconds(time));
  }

  void BytesMoved(const v1::Device& device, bool upload, uint64_t bytes) override {
    transfers_.Add(DeviceLabelsAnd(device, "direction", upload ? "upload" : "download"))
        .Increment(static_cast<double>(bytes));
  }

  void UploadCacheUsed(bool hit) override {
    upload_cache_.Add({{"result", hit ? "hit" : "miss"}}).Increment();
  }
  void WorkerStarted(const v1::Device& device) override {
    worker_starts_.Add(DeviceLabels(device)).Increment();
  }

  void WorkerLost(const v1::Device& device, core::Loss cause) override {
    worker_losses_.Add(DeviceLabelsAnd(device, "cause", kLosses.at(static_cast<size_t>(cause))))
        .Increment();
  }

  void Pressure(const v1::PressureEvent& event) override {
    pressure_.Add({{"scope", NameOf(event.budget().scope())}, {"level", NameOf(event.level())}})
        .Increment();
  }

  void CallEnded(std::string_view method, const absl::Status& status,
                 absl::Duration latency) override {
    call_latency_.Add({{"method", std::string(method)}}, LatencyBuckets())
        .Observe(absl::ToDoubleSeconds(latency));
    // For that call, a lack of capacity is an answer.
    const bool answered = method == "FindRoom" && !absl::IsUnauthenticated(status);
    if (!status.ok() && !answered) CountError("call", status);
  }

  std::string Render(const core::Core& core) override {
    const prometheus::TextSerializer serializer;
    return serializer.Serialize(ReadGauges(core, sensors_.Read(*core.catalog()))) +
           serializer.Serialize(registry_.Collect());
  }

 private:
  Family<Counter>& AddCounter(const std::string& name, const std::string& help) {
    return prometheus::BuildCounter().Name("acceld_" + name).Help(help).Register(registry_);
  }

  Family<Histogram>& AddHistogram(const std::string& name, const std::string& help) {
    return prometheus::BuildHistogram().Name("acceld_" + name).Help(help).Register(registry_);
  }

  void CountError(const char* source, const absl::Status& error) {
    // A worker chooses the number, and must not be able to make series at will.
    const v1::ErrorReason claimed = ReasonOf(error);
    const v1::ErrorReason reason =
        v1::ErrorReason_IsValid(claimed) ? claimed : v1::ERROR_REASON_INTERNAL;
    errors_.Add({{"source", source}, {"reason", NameOf(reason)}}).Increment();
    if (reason == v1::ERROR_REASON_OUT_OF_MEMORY) refusals_.Add({}).Increment();
  }

  SensorReader sensors_;
  Registry registry_;
  SeriesCache<Counter> command_series_;
  SeriesCache<Histogram> latency_series_;
  SeriesCache<Histogram> wait_series_;
  SeriesCache<Counter> kernel_series_;
  Family<Counter>& commands_ =
      AddCounter("commands_total", "Commands received, on a stream or as unary calls.");
  Family<Counter>& errors_ = AddCounter("errors_total", "Failed calls, and failed commands.");
  Family<Counter>& transfers_ =
      AddCounter("transfer_bytes_total", "Bulk bytes to and from devices.");
  Family<Counter>& upload_cache_ =
      AddCounter("upload_cache_lookups_total", "Calls of WriteFromCache.");
  Family<Counter>& worker_starts_ = AddCounter("worker_starts_total", "Workers started.");
  Family<Counter>& worker_losses_ =
      AddCounter("worker_losses_total", "Workers that ended before their sessions let them go.");
  Family<Counter>& pressure_ = AddCounter("pressure_events_total", "Memory pressure events.");
  Family<Counter>& refusals_ =
      AddCounter("memory_refusals_total", "Calls and commands that failed for lack of memory.");
  Family<Counter>& kernel_time_ = AddCounter(
      "kernel_seconds_total", "Time that workers had operations to run, summed over queues.");
  Family<Histogram>& operation_wait_ = AddHistogram(
      "operation_wait_seconds", "How long the operations that had to wait in the daemon did.");
  Family<Histogram>& program_loads_ =
      AddHistogram("program_load_seconds", "Time to compile, if need be, and load a program.");
  Family<Histogram>& operation_latency_ = AddHistogram(
      "operation_latency_seconds", "From an operation's acceptance to its end, sampled.");
  Family<Histogram>& call_latency_ =
      AddHistogram("rpc_duration_seconds", "Time in a call, for every method but Execute.");
};

}  // namespace

std::unique_ptr<Metrics> Metrics::Create(const worker::ProbeOptions& workers) {
  return std::make_unique<PrometheusMetrics>(workers);
}

}  // namespace acceld::metrics

#include "server/device_search.h"

#include <algorithm>
#include <string>
#include <utility>

#include "absl/base/log_severity.h"
#include "absl/log/log.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "acceld/v1/device.pb.h"
#include "base/api/backend_notes.h"
#include "base/api/errors.h"
#include "base/api/names.h"
#include "base/clock.h"
#include "base/status_macros.h"
#include "base/text.h"
#include "server/core/process/probe.h"
#include "server/log/log.h"

namespace acceld {
namespace {

constexpr absl::Duration kFirstRetryDelay = absl::Seconds(1);
constexpr absl::Duration kLongestRetryDelay = absl::Minutes(5);

bool WantsRetry(const core::Catalog& catalog) {
  return std::ranges::any_of(catalog.probes(), &worker::ProbeResult::wants_retry);
}

void LogNotes(const v1::Backend& backend, const core::Catalog* previous) {
  const auto is_same = [&](const v1::Backend& old) {
    return old.kind() == backend.kind() && old.reason() == backend.reason();
  };
  if (previous != nullptr && std::ranges::any_of(previous->backends(), is_same)) return;
  if (backend.reason().starts_with("not ")) return;
  for (const std::string& note : NotesIn(backend.reason())) {
    if (note.ends_with(kPendingTestNote)) continue;
    const bool warns = backend.available() || backend.failed_test();
    LOG(LEVEL(warns ? absl::LogSeverity::kWarning : absl::LogSeverity::kInfo))
        << NameOf(backend.kind()) << (backend.available() ? ": " : " is unavailable: ") << note;
  }
}

bool Has(const core::Catalog* catalog, const core::CatalogDevice& device) {
  const core::CatalogDevice* named =
      catalog != nullptr ? catalog->Find(device.info.name()) : nullptr;
  return named != nullptr && named->IsSame(device);
}

}  // namespace

absl::StatusOr<core::Catalog> FindDevices(const config::Config& config,
                                          const core::Catalog* previous, bool only_retry) {
  worker::EarlierSearch earlier{.only_retry = only_retry};
  if (previous != nullptr) earlier.results = previous->probes();
  ASSIGN_OR_RETURN(auto probes, worker::ProbeBackends(config.probe, earlier));
  core::Catalog catalog(std::move(probes), previous);
  if (config.strict_sandbox && !catalog.sandbox_gaps().empty()) {
    return Unavailable("the sandbox is strict, and ",
                       absl::StrJoin(catalog.sandbox_gaps(), "; also, "));
  }
  return catalog;
}

void LogCatalog(const core::Catalog& catalog, const core::Catalog* previous) {
  if (previous != nullptr) {
    for (const core::CatalogDevice& device : previous->devices()) {
      if (device.agent == nullptr && !Has(&catalog, device))
        log::Write(absl::LogSeverity::kWarning, {{"device", device.info.name()}}, "it is gone");
    }
  }
  for (const core::CatalogDevice& device : catalog.devices()) {
    if (Has(previous, device)) continue;
    log::Write(
        absl::LogSeverity::kInfo, {{"device", device.info.name()}},
        absl::StrCat(device.info.model(), ", ", FormatSize(device.info.heaps(0).size_bytes())));
  }
  for (const v1::Backend& backend : catalog.backends()) LogNotes(backend, previous);
  for (const std::string& gap : catalog.sandbox_gaps()) {
    LOG_IF(WARNING, previous == nullptr || !previous->sandbox_gaps().contains(gap))
        << "sandbox: " << gap;
  }
  LOG_IF(WARNING, previous != nullptr && catalog.devices().empty())
      << "there are no devices to serve";
}

DeviceSearch::DeviceSearch(const config::Config& config, core::Core& core)
    : config_(config), core_(core) {
  const absl::MutexLock lock(mutex_);
  if (WantsRetry(*core_.catalog())) Start();
}

DeviceSearch::~DeviceSearch() {
  const absl::MutexLock lock(mutex_);
  stopping_ = true;
  changed_.Signal();
}

void DeviceSearch::Request() {
  const absl::MutexLock lock(mutex_);
  requested_ = true;
  changed_.Signal();
  if (!running_) Start();
}

void DeviceSearch::Start() {
  const absl::Status started = threads_.Start([this] { SearchWhileWanted(); });
  running_ = started.ok();
  LOG_IF(ERROR, !running_) << "the devices stay as they were: " << started.message();
}

void DeviceSearch::SearchWhileWanted() {
  absl::Duration delay = kFirstRetryDelay;
  for (Work work = AwaitWork(delay); work != Work::kNone; work = AwaitWork(delay)) {
    const bool only_retry = work == Work::kRetry;
    const absl::Status searched = Search(only_retry);
    LOG_IF(ERROR, !searched.ok()) << "the devices stay as they were: " << searched.message();
    delay = only_retry ? std::min(2 * delay, kLongestRetryDelay) : kFirstRetryDelay;
  }
}

DeviceSearch::Work DeviceSearch::AwaitWork(absl::Duration retry_delay) {
  const bool wants_retry = WantsRetry(*core_.catalog());
  const absl::Time due = MonotonicNow() + retry_delay;
  const absl::MutexLock lock(mutex_);
  while (wants_retry && !requested_ && !stopping_ && MonotonicNow() < due)
    changed_.WaitWithTimeout(&mutex_, due - MonotonicNow());
  const bool requested = std::exchange(requested_, false);
  running_ = (requested || wants_retry) && !stopping_ && !core_.sessions().draining();
  if (!running_) return Work::kNone;
  return requested ? Work::kSearch : Work::kRetry;
}

absl::Status DeviceSearch::Search(bool only_retry) {
  const auto previous = core_.catalog();
  ASSIGN_OR_RETURN(const core::Catalog found, FindDevices(config_, previous.get(), only_retry));
  RETURN_IF_ERROR(config_.Locate(core_.UpdateDevices(found.probes())));
  LogCatalog(*core_.catalog(), previous.get());
  LOG_IF(INFO, !only_retry) << "searched for devices, and found " << found.devices().size();
  return absl::OkStatus();
}

}  // namespace acceld

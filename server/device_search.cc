#include "server/device_search.h"

#include <string>
#include <utility>

#include "absl/base/log_severity.h"
#include "absl/log/log.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "acceld/v1/device.pb.h"
#include "base/api/errors.h"
#include "base/api/names.h"
#include "base/status_macros.h"
#include "base/text.h"
#include "server/core/process/probe.h"
#include "server/log/log.h"

namespace acceld {
namespace {

bool Has(const core::Catalog* catalog, const core::CatalogDevice& device) {
  const core::CatalogDevice* named =
      catalog != nullptr ? catalog->Find(device.info.name()) : nullptr;
  return named != nullptr && named->IsSame(device);
}

}  // namespace

absl::StatusOr<core::Catalog> FindDevices(const config::Config& config,
                                          const core::Catalog* previous) {
  ASSIGN_OR_RETURN(auto probes, worker::ProbeBackends(config.probe));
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
      if (!Has(&catalog, device))
        log::Write(absl::LogSeverity::kWarning, {{"device", device.info.name()}}, "it is gone");
    }
  }
  for (const core::CatalogDevice& device : catalog.devices()) {
    if (Has(previous, device)) continue;
    log::Write(
        absl::LogSeverity::kInfo, {{"device", device.info.name()}},
        absl::StrCat(device.info.model(), ", ", FormatSize(device.info.heaps(0).size_bytes())));
  }
  for (const v1::Backend& backend : catalog.backends()) {
    LOG_IF(INFO, !backend.available() && !backend.reason().starts_with("not "))
        << NameOf(backend.kind()) << " is unavailable: " << backend.reason();
  }
  for (const std::string& gap : catalog.sandbox_gaps()) {
    LOG_IF(WARNING, previous == nullptr || !previous->sandbox_gaps().contains(gap))
        << "sandbox: " << gap;
  }
  LOG_IF(WARNING, catalog.devices().empty()) << "there are no devices to serve";
}

void DeviceSearch::Request() {
  const absl::MutexLock lock(mutex_);
  requested_ = true;
  if (running_) return;
  const absl::Status started = threads_.Start([this] { SearchWhileRequested(); });
  running_ = started.ok();
  LOG_IF(ERROR, !running_) << "the devices stay as they were: " << started.message();
}

void DeviceSearch::SearchWhileRequested() {
  while (true) {
    {
      const absl::MutexLock lock(mutex_);
      running_ = std::exchange(requested_, false) && !core_.draining();
      if (!running_) return;
    }
    const absl::Status searched = Search();
    LOG_IF(ERROR, !searched.ok()) << "the devices stay as they were: " << searched.message();
  }
}

absl::Status DeviceSearch::Search() {
  const auto previous = core_.catalog();
  ASSIGN_OR_RETURN(core::Catalog catalog, FindDevices(config_, previous.get()));
  RETURN_IF_ERROR(config_.Locate(core_.UpdateDevices(catalog)));
  LogCatalog(catalog, previous.get());
  LOG(INFO) << "searched for devices, and found " << catalog.devices().size();
  return absl::OkStatus();
}

}  // namespace acceld

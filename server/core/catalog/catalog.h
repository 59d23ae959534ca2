// The backends and devices that one search found, and choosing among them. A Catalog never changes,
// and a new search replaces it in the CurrentCatalog. Thread-safe.
#pragma once

#include <cstdint>
#include <memory>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "acceld/v1/device.pb.h"
#include "server/core/link/link.h"
#include "server/core/process/probe.h"
#include "server/protocol/control.pb.h"

namespace acceld::core {

struct CatalogDevice {
  // The heap that holds `type`, as an index into info.heaps(); -1 if none does.
  int HeapOf(v1::MemoryType type) const;

  // Whether `other` is this device, perhaps as another search found it.
  bool IsSame(const CatalogDevice& other) const {
    return info.name() == other.info.name() && info.uuid() == other.info.uuid();
  }

  v1::Device info;
  // What a worker needs to open it.
  worker::DriverConfig driver;
  uint32_t index = 0;
  // As its own backend gives it, which `info` may not.
  std::string reported_uuid = {};
  // Empty unless only one process can have it open. Devices with the same text exclude each other.
  std::string exclusive_group = {};
  // Whether its hardware is exclusive under any backend, so that an idle worker would be in the
  // way.
  bool on_exclusive_hardware = false;
  // Null unless it is attached.
  std::shared_ptr<worker::Agent> agent = nullptr;
};

// `name` is as in a v1::DeviceSelector, in lower case.
bool HasName(const v1::Device& device, std::string_view name);
// Whether it is "auto", or empty.
bool MeansAny(std::string_view name);

class Catalog {
 public:
  // Names the devices, and gives one physical heap the same id and size under every backend.
  // A device that is in `previous` keeps its name, whatever its index is now. A backend whose probe
  // was inconclusive keeps its devices.
  // `attached` has a result for each device of an agent, and for an agent that failed, the reason.
  explicit Catalog(std::vector<worker::ProbeResult> probes, const Catalog* previous = nullptr,
                   std::vector<worker::ProbeResult> attached = {});

  const std::vector<worker::ProbeResult>& probes() const { return probes_; }
  const std::vector<worker::ProbeResult>& attached() const { return attached_; }
  const std::vector<v1::Backend>& backends() const { return backends_; }
  const std::vector<CatalogDevice>& devices() const { return devices_; }
  const std::set<std::string>& sandbox_gaps() const { return sandbox_gaps_; }
  // Which PyTorch workers use, or why none.
  const std::string& torch() const { return torch_; }
  // For a worker without a device.
  const worker::DriverConfig& bare_worker() const { return bare_worker_; }

  // Null if there is none of that exact name.
  const CatalogDevice* Find(std::string_view name) const;
  // The matches, best first. Never empty: the error says why nothing matches.
  absl::StatusOr<std::vector<const CatalogDevice*>> Select(
      const v1::DeviceSelector& selector) const;

 private:
  void AddDevices(const worker::ProbeResult& probe, v1::Backend& backend);
  void AddAttached();
  void KeepNames(const Catalog& previous);
  void NameTheRest();
  void UnifyHeaps();
  void MarkExclusiveHardware();
  absl::Status NoSuchDevice(std::string_view name) const;

  std::vector<worker::ProbeResult> probes_;
  std::vector<worker::ProbeResult> attached_;
  std::vector<v1::Backend> backends_;
  std::vector<CatalogDevice> devices_;
  std::set<std::string> sandbox_gaps_;
  std::string torch_;
  worker::DriverConfig bare_worker_;
};

class CurrentCatalog {
 public:
  explicit CurrentCatalog(Catalog catalog) { Set(std::move(catalog)); }

  // Keep the pointer for as long as anything in the catalog is used.
  std::shared_ptr<const Catalog> Get() const {
    const absl::MutexLock lock(mutex_);
    return catalog_;
  }
  void Set(Catalog catalog) {
    const absl::MutexLock lock(mutex_);
    catalog_ = std::make_shared<Catalog>(std::move(catalog));
  }

 private:
  mutable absl::Mutex mutex_;
  std::shared_ptr<const Catalog> catalog_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace acceld::core

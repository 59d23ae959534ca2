#include "server/core/catalog/catalog.h"

#include <algorithm>
#include <map>

#include "absl/log/log.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/strip.h"
#include "acceld/v1/error.pb.h"
#include "base/api/backend_notes.h"
#include "base/api/errors.h"
#include "base/api/names.h"
#include "base/os/host.h"
#include "base/text.h"

namespace acceld::core {
namespace {

bool IsUsable(const v1::Device& device) {
  return !device.heaps().empty() && device.limits().allocation_granularity() > 0;
}

// A GPU that is merely busy or full can make a probe fail, and must not vanish for that.
void KeepEarlierResult(const std::vector<worker::ProbeResult>& earlier,
                       worker::ProbeResult& probe) {
  const auto same = std::ranges::find(earlier, probe.driver.backend(),
                                      [](const auto& each) { return each.driver.backend(); });
  if (same == earlier.end() || same->devices.empty()) return;
  LOG(WARNING) << NameOf(probe.driver.backend())
               << " keeps its devices, since the search for them failed: " << probe.reason;
  probe = *same;
}

std::string ExclusiveGroupOf(const worker::ProbeResult& probe, uint32_t index) {
  if (probe.one_process) return NameOf(probe.driver.backend());
  return probe.IsExclusive(index) ? probe.devices[index].uuid() : "";
}

// One backend may have several drivers, as Vulkan and OpenCL do, and each of them may list a GPU.
bool HaveOneDriver(const v1::Device& a, const v1::Device& b) {
  return a.backend() == b.backend() && a.driver_version() == b.driver_version();
}

// The backend that comes first knows best what a GPU is, and where its memory lies.
void Identify(v1::Device& device, const v1::Device& first) {
  const v1::Heap& own = first.heaps(0);
  if (device.heaps(0).id() == kHostHeapId && own.id() != kHostHeapId) {
    // It took the GPU for an integrated one.
    v1::Heap& host = *device.mutable_heaps(0);
    host.mutable_memory_types()->erase(
        std::ranges::remove(*host.mutable_memory_types(), v1::MEMORY_TYPE_DEVICE_LOCAL).begin(),
        host.memory_types().end());
    device.add_heaps()->add_memory_types(v1::MEMORY_TYPE_DEVICE_LOCAL);
    device.mutable_heaps()->SwapElements(0, device.heaps_size() - 1);
  }
  if (device.unified_memory() != first.unified_memory())
    device.mutable_heaps(0)->set_size_bytes(own.size_bytes());
  device.mutable_heaps(0)->set_id(own.id());
  device.set_uuid(first.uuid());
  device.set_type(first.type());
  device.set_unified_memory(first.unified_memory());
}

template <typename Enum, typename Wanted, typename Has>
std::string FirstMissing(const Wanted& wanted, Has has) {
  const auto missing = std::ranges::find_if_not(wanted, has);
  return missing == wanted.end() ? "" : NameOf(static_cast<Enum>(*missing));
}

// It is far slower than the CPU that it runs on, and serves only to try a model.
bool IsOnlyByName(const v1::Device& device) {
  return device.backend() == v1::BACKEND_KIND_QUALCOMM_NPU &&
         device.type() == v1::DEVICE_TYPE_SOFTWARE;
}

// What `device` lacks, or nothing.
std::string Shortfall(const CatalogDevice& device, const v1::DeviceRequirements& needs) {
  const v1::Device& info = device.info;
  const v1::DeviceLimits& limits = info.limits();
  const auto in = [](const auto& list) {
    return [&list](int value) { return std::ranges::count(list, value) > 0; };
  };
  const auto allocates = [&](int type) {
    return device.HeapOf(static_cast<v1::MemoryType>(type)) >= 0;
  };
  if (const auto name =
          FirstMissing<v1::KernelFormat>(needs.kernel_formats(), in(info.kernel_formats()));
      !name.empty()) {
    return "does not take " + name;
  }
  if (const auto name =
          FirstMissing<v1::NumberFormat>(needs.number_formats(), in(info.number_formats()));
      !name.empty()) {
    return "lacks " + name;
  }
  if (const auto name = FirstMissing<v1::MemoryType>(needs.memory_types(), allocates);
      !name.empty()) {
    return "lacks " + name + " memory";
  }
  if (const auto name = FirstMissing<v1::Feature>(needs.features(), in(info.features()));
      !name.empty()) {
    return "lacks " + name;
  }
  if (!needs.types().empty() && !in(needs.types())(info.type())) {
    return "is of type " + NameOf(info.type());
  }
  if (info.heaps(0).size_bytes() < needs.min_memory_bytes()) {
    return "has only " + FormatSize(info.heaps(0).size_bytes());
  }
  if (limits.max_buffer_bytes() < needs.min_buffer_bytes()) {
    return "has buffers of at most " + FormatSize(limits.max_buffer_bytes());
  }
  if (limits.max_block_threads() < needs.min_block_threads()) {
    return absl::StrCat("has workgroups of at most ", limits.max_block_threads(), " threads");
  }
  if (limits.max_shared_bytes() < needs.min_shared_bytes()) {
    return "has only " + FormatSize(limits.max_shared_bytes()) + " of workgroup memory";
  }
  if (needs.unified_memory() && !info.unified_memory()) return "lacks unified memory";
  if (needs.coherent_memory() && !info.coherent_memory()) return "lacks coherent memory";
  if (needs.device_addresses() && !info.device_addresses()) return "lacks device addresses";
  return "";
}

}  // namespace

bool MeansAny(std::string_view name) {
  name = absl::StripAsciiWhitespace(name);
  return name.empty() || absl::EqualsIgnoreCase(name, "auto");
}

bool HasName(const v1::Device& device, std::string_view name) {
  // nvidia-smi puts "GPU-" before a UUID, or "MIG-".
  return MeansAny(name) || name == device.name() || name == NameOf(device.backend()) ||
         absl::StripPrefix(name, "gpu-") == device.uuid() ||
         absl::StripPrefix(name, "mig-") == device.uuid();
}

int CatalogDevice::HeapOf(v1::MemoryType type) const {
  for (int i = 0; i < info.heaps_size(); ++i) {
    if (std::ranges::count(info.heaps(i).memory_types(), type) > 0) return i;
  }
  return -1;
}

Catalog::Catalog(std::vector<worker::ProbeResult> probes, const Catalog* previous,
                 std::vector<worker::ProbeResult> attached)
    : probes_(std::move(probes)), attached_(std::move(attached)) {
  for (worker::ProbeResult& probe : probes_) {
    if (previous != nullptr && probe.inconclusive) KeepEarlierResult(previous->probes_, probe);
    if (probe.driver.backend() == v1::BACKEND_KIND_UNSPECIFIED) {
      bare_worker_ = probe.driver;
      torch_ = probe.reason;
      continue;
    }
    v1::Backend& backend = backends_.emplace_back();
    backend.set_kind(probe.driver.backend());
    backend.set_reason(probe.reason);
    backend.set_failed_test(probe.failed_test);
    AddDevices(probe, backend);
  }
  AddAttached();
  if (previous != nullptr) KeepNames(*previous);
  NameTheRest();
  UnifyHeaps();
  MarkExclusiveHardware();
}

void Catalog::AddDevices(const worker::ProbeResult& probe, v1::Backend& backend) {
  sandbox_gaps_.insert(probe.sandbox_gaps.begin(), probe.sandbox_gaps.end());
  for (uint32_t index = 0; index < probe.devices.size(); ++index) {
    if (!IsUsable(probe.devices[index])) continue;
    v1::Device info = probe.devices[index];
    info.set_backend(backend.kind());
    info.clear_name();
    devices_.push_back({std::move(info), probe.driver, index, probe.devices[index].uuid(),
                        ExclusiveGroupOf(probe, index), false, probe.agent});
    backend.set_device_count(backend.device_count() + 1);
    backend.set_available(true);
  }
}

void Catalog::AddAttached() {
  for (v1::Backend& backend : backends_) {
    std::vector<std::string> notes = NotesIn(backend.reason());
    for (const worker::ProbeResult& probe : attached_) {
      if (probe.driver.backend() != backend.kind()) continue;
      AddDevices(probe, backend);
      // The first note says that none is attached.
      notes[0] = probe.reason;
      backend.clear_reason();
      for (const std::string& note : notes) {
        if (!note.empty()) AddNote(*backend.mutable_reason(), note);
      }
    }
  }
}

void Catalog::KeepNames(const Catalog& previous) {
  for (CatalogDevice& device : devices_) {
    const auto known = std::ranges::find_if(previous.devices_, [&](const CatalogDevice& old) {
      return old.info.backend() == device.info.backend() &&
             old.reported_uuid == device.reported_uuid && Find(old.info.name()) == nullptr;
    });
    if (known != previous.devices_.end()) device.info.set_name(known->info.name());
  }
}

void Catalog::NameTheRest() {
  for (CatalogDevice& device : devices_) {
    for (uint32_t number = device.index; device.info.name().empty(); ++number) {
      const std::string name = absl::StrCat(NameOf(device.info.backend()), ":", number);
      if (Find(name) == nullptr) device.info.set_name(name);
    }
  }
}

const CatalogDevice* Catalog::Find(std::string_view name) const {
  const auto found = std::ranges::find(
      devices_, name,
      [](const CatalogDevice& device) -> std::string_view { return device.info.name(); });
  return found != devices_.end() ? &*found : nullptr;
}

void Catalog::UnifyHeaps() {
  // Two backends may give one GPU different UUIDs. Partitions of a GPU share its PCI address, but
  // not its memory, so an address counts only where a driver has one device at it.
  const auto alone_at_address = [&](const v1::Device& device) {
    return !device.pci_address().empty() &&
           std::ranges::count_if(devices_, [&](const CatalogDevice& other) {
             return HaveOneDriver(other.info, device) &&
                    other.info.pci_address() == device.pci_address();
           }) == 1;
  };
  std::map<std::string, uint64_t> heap_sizes;
  for (CatalogDevice& device : devices_) {
    v1::Device& info = device.info;
    const auto first = std::ranges::find_if(devices_, [&](const CatalogDevice& other) {
      return other.info.uuid() == info.uuid() || other.reported_uuid == info.uuid() ||
             (other.info.pci_address() == info.pci_address() && alone_at_address(info) &&
              alone_at_address(other.info));
    });
    if (!HaveOneDriver(first->info, info)) Identify(info, first->info);
    for (const v1::Heap& heap : info.heaps()) {
      uint64_t& size = heap_sizes.try_emplace(heap.id(), heap.size_bytes()).first->second;
      size = std::min(size, heap.size_bytes());
    }
  }
  for (CatalogDevice& device : devices_) {
    for (v1::Heap& heap : *device.info.mutable_heaps()) heap.set_size_bytes(heap_sizes[heap.id()]);
  }
}

void Catalog::MarkExclusiveHardware() {
  for (CatalogDevice& device : devices_) {
    device.on_exclusive_hardware = std::ranges::any_of(devices_, [&](const CatalogDevice& other) {
      return !other.exclusive_group.empty() && other.info.uuid() == device.info.uuid();
    });
  }
}

absl::StatusOr<std::vector<const CatalogDevice*>> Catalog::Select(
    const v1::DeviceSelector& selector) const {
  const std::string name = absl::AsciiStrToLower(absl::StripAsciiWhitespace(selector.name()));
  std::vector<const CatalogDevice*> matches;
  std::vector<std::string> refusals;
  for (const CatalogDevice& device : devices_) {
    if (!HasName(device.info, name)) continue;
    std::string shortfall = Shortfall(device, selector.requirements());
    if (MeansAny(name) && IsOnlyByName(device.info))
      shortfall = "is an emulator, and must be named";
    if (shortfall.empty()) {
      matches.push_back(&device);
    } else {
      refusals.push_back(absl::StrCat(device.info.name(), " ", shortfall));
    }
  }
  // Device types are numbered in order of preference, and so are the backends. An attached GPU is
  // a network away, so it comes after all of the host's.
  std::ranges::stable_sort(matches, {}, [](const CatalogDevice* device) {
    const v1::DeviceType type = device->info.type();
    return device->agent != nullptr ? std::max(type, v1::DEVICE_TYPE_INTEGRATED_GPU) : type;
  });
  if (!matches.empty()) return matches;
  if (refusals.empty()) return NoSuchDevice(name);
  return MakeError(v1::ERROR_REASON_NO_DEVICE,
                   "no device meets the requirements: " + absl::StrJoin(refusals, "; "));
}

absl::Status Catalog::NoSuchDevice(std::string_view name) const {
  v1::ErrorDetail detail;
  detail.set_reason(v1::ERROR_REASON_NO_DEVICE);
  detail.set_backend(ParseName<v1::BackendKind>(name.substr(0, name.find(':')))
                         .value_or(v1::BACKEND_KIND_UNSPECIFIED));
  const auto backend = std::ranges::find(backends_, detail.backend(), &v1::Backend::kind);
  if (backend != backends_.end() && !backend->available()) {
    return MakeError(detail, absl::StrCat("backend ", NameOf(backend->kind()),
                                          " is unavailable: ", backend->reason()));
  }
  const auto format = [](std::string* out, const CatalogDevice& device) {
    *out += device.info.name();
  };
  const bool explained = backend != backends_.end() && !backend->reason().empty();
  return MakeError(detail,
                   absl::StrCat("there is no device \"", PrintableLine(name, 64),
                                "\"; the devices are [", absl::StrJoin(devices_, ", ", format), "]",
                                explained ? "; " + backend->reason() : ""));
}

}  // namespace acceld::core

#include "backends/pjrt/driver.h"

#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <filesystem>
#include <map>
#include <span>
#include <string>
#include <string_view>
#include <system_error>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "acceld/v1/device.pb.h"
#include "backends/cuda/driver.h"
#include "backends/describe.h"
#include "backends/discovery.h"
#include "backends/host/device.h"
#include "backends/host_needs.h"
#include "backends/pjrt/device.h"
#include "backends/pjrt/plugin.h"
#include "backends/pjrt/tpu.h"
#include "backends/variables.h"
#include "base/api/errors.h"
#include "base/os/file.h"
#include "base/status_macros.h"
#include "base/text.h"

namespace acceld::backend::pjrt {
namespace {

// An estimate of what XLA's streams and libraries take of a GPU, beside CUDA's context.
constexpr uint64_t kXlaGpuBytes = 256 * kMiB;

enum class Vendor : uint8_t { kAny, kTpu, kNeuron };

struct Settings {
  Vendor vendor = Vendor::kAny;
  std::string plugin;
  // What to do if there is none.
  std::string_view advice;
  std::string client_options;
  // For a plugin that does not tell.
  uint64_t capacity = 0;
};

// A library of a Python package, wherever the PATH's Pythons and the system keep those.
std::string FindInPackages(const std::string& package, const std::string& library) {
  std::vector<std::string> prefixes = PathsIn(kRuntimePathVariable);
  for (const std::string& folder : PathsIn("PATH")) prefixes.push_back(folder + "/..");
  prefixes.insert(prefixes.end(), {"/usr/local", "/usr", "/opt/aws*"});
  for (const std::string& prefix : prefixes) {
    const auto found =
        Glob(absl::StrCat(prefix, "/lib/{,python3*/{site,dist}-packages/", package, "/}", library));
    if (!found.empty()) return found.back();
  }
  return "";
}

std::map<std::string, std::string> ClientOptions(const Settings& settings) {
  std::map<std::string, std::string> options;
  // XLA's GPU client would take three quarters of the memory, and never give any back.
  const std::string name = std::filesystem::path(settings.plugin).filename();
  if (absl::StrContains(name, "cuda") || absl::StrContains(name, "rocm") ||
      absl::StrContains(name, "gpu"))
    options = {{"preallocate", "false"}, {"allocator", "platform"}};
  for (const std::string_view item :
       absl::StrSplit(settings.client_options, ' ', absl::SkipEmpty())) {
    const std::pair<std::string, std::string> option =
        absl::StrSplit(item, absl::MaxSplits('=', 1));
    options[option.first] = option.second;
  }
  return options;
}

// Neuron's plugin compiles in /tmp/$USER/neuroncc_compile_workdir, whatever $TMPDIR says. This
// makes that a place in the worker's own folder.
void MoveNeuronWorkFolder() {
  const std::string user = absl::StrCat("..", TempDir::UsualParent().string());
  // NOLINTNEXTLINE(concurrency-mt-unsafe): the plugin has started no thread yet.
  setenv("USER", user.c_str(), /*replace=*/1);
}

class PjrtDriver final : public Driver, public HostUser, public Discovery {
 public:
  PjrtDriver(Options& options, Settings settings) : settings_(std::move(settings)) {
    options.Read("plugin", settings_.plugin);
    options.Read("client_options", settings_.client_options);
    options.ReadSize("capacity", settings_.capacity);
  }

  absl::StatusOr<std::vector<v1::Device>> Enumerate() override {
    ASSIGN_OR_RETURN(const auto handles, Start());
    std::vector<v1::Device> devices;
    for (PJRT_Device* handle : handles) {
      ASSIGN_OR_RETURN(devices.emplace_back(), Describe(handle));
      platform_ = devices.back().architecture();
    }
    return devices;
  }

  // Both runtimes take all of the host's chips as they start.
  bool ServesOneProcess() const override { return platform_ == "tpu" || platform_ == "neuron"; }

  // Neither has an error of its own for that.
  bool IsBusy() const override {
    if (settings_.plugin.empty() || plugin_.client() != nullptr) return false;
    return settings_.vendor == Vendor::kTpu
               ? HasTpu()
               : settings_.vendor == Vendor::kNeuron && !Glob("/dev/neuron*").empty();
  }

  HostNeeds Needs() const override {
    HostNeeds needs = GpuNeeds({});
    needs.readable.insert(needs.readable.end(), {"/usr/local/cuda*", "/opt/aws/neuron"});
    needs.devices.insert(needs.devices.end(),
                         {"/dev/kfd", "/dev/accel*", "/dev/vfio", "/dev/neuron*"});
    // A worker searches for the plugin again, from the top of its Python's libraries. The plugin's
    // own libraries and its compiler are in the packages there.
    const size_t python = settings_.plugin.rfind("/lib/python3");
    if (python != std::string::npos)
      needs.readable.push_back(settings_.plugin.substr(0, python) + "/{lib,pyvenv.cfg}");
    const size_t packages = settings_.plugin.rfind("-packages/");
    if (packages != std::string::npos)
      needs.readable.push_back(settings_.plugin.substr(0, packages) + "-packages");
    needs.programs = {"ptxas", "neuronx-cc"};
    return needs;
  }

  Variables DeclareVariables() const override {
    if (settings_.vendor == Vendor::kTpu) return TpuVariables();
    if (settings_.vendor == Vendor::kNeuron)
      return {.passed = {"NEURON_"}, .scratch_folders = {"NEURON_COMPILE_CACHE_URL"}};
    return {.passed = {"XLA_FLAGS="}};
  }

  absl::StatusOr<std::unique_ptr<Device>> Open(uint32_t index) override {
    ASSIGN_OR_RETURN(const auto handles, Start());
    if (index >= handles.size()) return Unavailable("the device has disappeared");
    return OpenDevice(plugin_, handles[index]);
  }

 private:
  absl::StatusOr<std::span<PJRT_Device* const>> Start() {
    if (settings_.plugin.empty()) return Unavailable("there is no plugin; ", settings_.advice);
    if (plugin_.client() == nullptr) {
      if (settings_.vendor == Vendor::kNeuron) MoveNeuronWorkFolder();
      // It finds its own libraries from where it really is.
      std::error_code error;
      const std::string real = std::filesystem::canonical(settings_.plugin, error);
      const bool follows = settings_.vendor != Vendor::kAny && !error;
      ASSIGN_OR_RETURN(plugin_,
                       Plugin::Open(follows ? real : settings_.plugin, ClientOptions(settings_)));
    }
    ASSIGN_OR_RETURN(const auto listed,
                     ACCELD_PJRT(plugin_, Client_AddressableDevices, .client = plugin_.client()));
    return std::span(listed.addressable_devices, listed.num_addressable_devices);
  }

  // So that the GPU has one budget under both backends.
  static absl::Status IdentifyByCuda(size_t ordinal, v1::Device& device) {
    Options none({});
    ASSIGN_OR_RETURN(const auto gpus, cuda::CreateDriver(none)->Enumerate());
    if (ordinal >= gpus.size()) return Unavailable("CUDA has no device ", ordinal);
    const v1::Device& gpu = gpus[ordinal];
    device.set_type(gpu.type());
    device.set_vendor(gpu.vendor());
    device.set_uuid(gpu.uuid());
    device.set_pci_address(gpu.pci_address());
    device.set_worker_overhead_bytes(gpu.worker_overhead_bytes() + kXlaGpuBytes);
    AddHeaps(device, gpu.heaps(0).size_bytes());
    return absl::OkStatus();
  }

  absl::Status Identify(PJRT_Device* handle, v1::Device& device) const {
    ASSIGN_OR_RETURN(const auto place,
                     ACCELD_PJRT(plugin_, Device_LocalHardwareId, .device = handle));
    if (device.architecture() == "cuda") return IdentifyByCuda(place.local_hardware_id, device);
    device.set_vendor(device.architecture());
    device.set_uuid(
        MadeUpUuid(absl::StrCat("pjrt ", device.architecture(), place.local_hardware_id)));
    if (device.architecture() == "cpu") {
      device.set_type(v1::DEVICE_TYPE_SOFTWARE);
      AddHeaps(device, 0);
      return absl::OkStatus();
    }
    const auto memory = ACCELD_PJRT(plugin_, Device_MemoryStats, .device = handle);
    uint64_t capacity = settings_.capacity;
    if (capacity == 0 && memory.ok() && memory->bytes_limit_is_set) capacity = memory->bytes_limit;
    if (capacity == 0)
      return Unavailable("the plugin does not tell its memory; give the option `capacity`");
    device.set_type(v1::DEVICE_TYPE_NPU);
    AddHeap(device, device.uuid(), capacity, {v1::MEMORY_TYPE_DEVICE_LOCAL});
    AddHostHeap(device, {v1::MEMORY_TYPE_HOST_VISIBLE, v1::MEMORY_TYPE_HOST_CACHED});
    return absl::OkStatus();
  }

  absl::StatusOr<v1::Device> Describe(PJRT_Device* handle) const {
    ASSIGN_OR_RETURN(const auto name,
                     ACCELD_PJRT(plugin_, Client_PlatformName, .client = plugin_.client()));
    ASSIGN_OR_RETURN(const auto version,
                     ACCELD_PJRT(plugin_, Client_PlatformVersion, .client = plugin_.client()));
    ASSIGN_OR_RETURN(const auto about,
                     ACCELD_PJRT(plugin_, Device_GetDescription, .device = handle));
    ASSIGN_OR_RETURN(const auto kind, ACCELD_PJRT(plugin_, DeviceDescription_Kind,
                                                  .device_description = about.device_description));
    v1::Device device = host::DescribeHostDevice();
    device.set_unified_memory(false);
    device.set_device_addresses(false);
    device.set_model(PrintableLine({kind.device_kind, kind.device_kind_size}, 200));
    device.set_architecture(PrintableLine({name.platform_name, name.platform_name_size}, 200));
    const PJRT_Api_Version& api = plugin_.api().pjrt_api_version;
    device.set_driver_version(absl::StrCat(
        "PJRT ", api.major_version, ".", api.minor_version, ", ",
        PrintableLine({version.platform_version, version.platform_version_size}, 200)));
    device.add_number_formats(v1::NUMBER_FORMAT_F16);
    device.add_number_formats(v1::NUMBER_FORMAT_BF16);
    device.add_kernel_formats(v1::KERNEL_FORMAT_STABLEHLO);
    RETURN_IF_ERROR(Identify(handle, device));
    device.mutable_limits()->set_max_buffer_bytes(device.heaps(0).size_bytes());
    return device;
  }

  Settings settings_;
  Plugin plugin_;
  std::string platform_;
};

}  // namespace

std::unique_ptr<Driver> CreateDriver(Options& options) {
  return std::make_unique<PjrtDriver>(
      options, Settings{.advice = "it needs --backend_option=pjrt.plugin=PATH"});
}

std::unique_ptr<Driver> CreateTpuDriver(Options& options) {
  const std::vector<std::string> named = PathsIn("TPU_LIBRARY_PATH");
  return std::make_unique<PjrtDriver>(
      options, Settings{.vendor = Vendor::kTpu,
                        .plugin = named.empty() ? FindInPackages("libtpu", "libtpu.so") : named[0],
                        .advice = "for a TPU, install libtpu"});
}

std::unique_ptr<Driver> CreateNeuronDriver(Options& options) {
  return std::make_unique<PjrtDriver>(
      options, Settings{.vendor = Vendor::kNeuron,
                        .plugin = FindInPackages("libneuronxla", "libneuronpjrt.so"),
                        .advice = "for Trainium or Inferentia, install libneuronxla"});
}

}  // namespace acceld::backend::pjrt

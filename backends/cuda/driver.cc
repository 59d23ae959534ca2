#include "backends/cuda/driver.h"

#include <unistd.h>

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "acceld/v1/device.pb.h"
#include "acceld/v1/program.pb.h"
#include "backends/cpp_kernels/typed_compile.h"
#include "backends/cuda/api.h"
#include "backends/cuda/blas.h"
#include "backends/cuda/graph.h"
#include "backends/cuda/memory.h"
#include "backends/cuda/nvml.h"
#include "backends/cuda/nvrtc.h"
#include "backends/cuda/program.h"
#include "backends/cuda/queue.h"
#include "backends/cuda/tensor_map.h"
#include "backends/describe.h"
#include "backends/features.h"
#include "backends/host_needs.h"
#include "backends/read_only_memory.h"
#include "backends/toolchain/header_search.h"
#include "backends/variables.h"
#include "base/api/errors.h"
#include "base/api/extent.h"
#include "base/api/names.h"
#include "base/api/shapes.h"
#include "base/os/file.h"
#include "base/status_macros.h"
#include "base/text.h"

namespace acceld::backend::cuda {
namespace {

std::string Architecture(const Api& api, CUdevice device) {
  return absl::StrCat("sm_", api.Attribute(device, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR),
                      api.Attribute(device, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR));
}

// A context reserves 1 KiB of stack for every thread that can be resident, on top of a fixed part.
// The fixed part is fitted to an H100, where a context takes 526 MiB.
uint64_t EstimateContextBytes(const Api& api, CUdevice device) {
  const uint64_t threads =
      static_cast<uint64_t>(api.Attribute(device, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)) *
      api.Attribute(device, CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR);
  return 262 * kMiB + threads * kKiB;
}

void DescribeLimits(const Api& api, CUdevice handle, v1::DeviceLimits& limits) {
  const auto get = [&](CUdevice_attribute attribute) -> uint32_t {
    return api.Attribute(handle, attribute);
  };
  limits.set_max_allocations(1 << 20);
  limits.set_allocation_granularity(kAllocationGranularity);
  *limits.mutable_max_grid() =
      ToDim3({get(CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X), get(CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Y),
              get(CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Z)});
  *limits.mutable_max_block() =
      ToDim3({get(CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_X), get(CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Y),
              get(CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Z)});
  limits.set_max_block_threads(get(CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK));
  limits.set_max_shared_bytes(get(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN));
  limits.set_subgroup_size(get(CU_DEVICE_ATTRIBUTE_WARP_SIZE));
  limits.set_max_unit_threads(get(CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR));
}

void DescribeFeatures(const Api& api, CUdevice handle, v1::Device& device) {
  for (const auto& [attribute, feature] :
       {std::pair(CU_DEVICE_ATTRIBUTE_CLUSTER_LAUNCH, v1::FEATURE_CLUSTERS),
        {CU_DEVICE_ATTRIBUTE_COOPERATIVE_LAUNCH, v1::FEATURE_COOPERATIVE_LAUNCH},
        {CU_DEVICE_ATTRIBUTE_TENSOR_MAP_ACCESS_SUPPORTED, v1::FEATURE_TENSOR_MAPS}}) {
    if (api.Attribute(handle, attribute) != 0) device.add_features(feature);
  }
  if (Blas::Exists(api.version / 1000)) device.add_features(v1::FEATURE_GEMM);
  for (const auto feature : {v1::FEATURE_SYMBOLS, v1::FEATURE_OCCUPANCY, v1::FEATURE_TIMESTAMPS,
                             v1::FEATURE_MEMORY_IMPORT}) {
    device.add_features(feature);
  }
}

absl::StatusOr<v1::Device> Describe(const Api& api, int index, bool has_nvrtc) {
  CUdevice handle = 0;
  RETURN_IF_ERROR(api.Check(api.cuDeviceGet(&handle, index), "cuDeviceGet"));
  const auto get = [&](CUdevice_attribute attribute) { return api.Attribute(handle, attribute); };
  std::array<char, 256> model{};
  CUuuid uuid{};
  size_t memory = 0;
  RETURN_IF_ERROR(
      api.Check(api.cuDeviceGetName(model.data(), model.size() - 1, handle), "cuDeviceGetName"));
  RETURN_IF_ERROR(api.Check(api.cuDeviceGetUuid(&uuid, handle), "cuDeviceGetUuid"));
  RETURN_IF_ERROR(api.Check(api.cuDeviceTotalMem(&memory, handle), "cuDeviceTotalMem"));

  const bool integrated = get(CU_DEVICE_ATTRIBUTE_INTEGRATED) != 0;
  v1::Device device;
  device.set_type(integrated ? v1::DEVICE_TYPE_INTEGRATED_GPU : v1::DEVICE_TYPE_DISCRETE_GPU);
  device.set_model(model.data());
  device.set_vendor("NVIDIA");
  device.set_uuid(FormatUuid(uuid.bytes));
  device.set_pci_address(PciAddress(get(CU_DEVICE_ATTRIBUTE_PCI_DOMAIN_ID),
                                    get(CU_DEVICE_ATTRIBUTE_PCI_BUS_ID),
                                    get(CU_DEVICE_ATTRIBUTE_PCI_DEVICE_ID), 0));
  device.set_driver_version(
      absl::StrCat("CUDA ", api.version / 1000, ".", api.version % 1000 / 10));
  device.set_architecture(Architecture(api, handle));
  device.set_compute_units(get(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT));
  device.set_unified_memory(integrated);
  device.set_coherent_memory(true);
  device.set_device_addresses(true);
  device.set_worker_overhead_bytes(EstimateContextBytes(api, handle));
  device.set_cache_bytes(get(CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE));
  DescribeFeatures(api, handle, device);
  if (integrated) {
    AddHostHeap(device, {v1::MEMORY_TYPE_DEVICE_LOCAL});
  } else {
    AddHeap(device, device.uuid(), memory, {v1::MEMORY_TYPE_DEVICE_LOCAL});
  }
  if (get(CU_DEVICE_ATTRIBUTE_CONCURRENT_MANAGED_ACCESS) != 0) {
    device.mutable_heaps(0)->add_memory_types(v1::MEMORY_TYPE_UNIFIED);
  }
  AddHostHeap(device, {v1::MEMORY_TYPE_HOST_VISIBLE, v1::MEMORY_TYPE_HOST_CACHED});
  DescribeLimits(api, handle, *device.mutable_limits());
  device.mutable_limits()->set_max_buffer_bytes(memory);

  AddCommonNumberFormats(device);
  device.add_number_formats(v1::NUMBER_FORMAT_F16);
  if (get(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) >= 8) {
    device.add_number_formats(v1::NUMBER_FORMAT_BF16);
  }
  if (has_nvrtc) device.add_kernel_formats(v1::KERNEL_FORMAT_CUDA);
  for (const auto format :
       {v1::KERNEL_FORMAT_PTX, v1::KERNEL_FORMAT_CUBIN, v1::KERNEL_FORMAT_FATBIN}) {
    device.add_kernel_formats(format);
  }
  return device;
}

class CudaDevice final : public Device,
                         public HeaderSearch,
                         public TensorMapEncoder,
                         public MatrixLibrary,
                         public MemoryImporter,
                         public MemoryMeter,
                         public OutputBuffer,
                         public ReadOnlyMemory {
 public:
  // Takes over a retained primary context. `nvml` may be null.
  CudaDevice(const Context& context, std::unique_ptr<Nvml> nvml)
      : context_(context), nvml_(std::move(nvml)) {}

  ~CudaDevice() override {
    blas_.reset();
    allocator_.reset();
    context_.api->cuDevicePrimaryCtxRelease(context_.device);
  }

  absl::Status Start() {
    context_.Enter();
    ASSIGN_OR_RETURN(allocator_, Allocator::Create(context_));
    return absl::OkStatus();
  }

  absl::StatusOr<std::unique_ptr<Buffer>> Allocate(uint64_t size, v1::MemoryType type) override {
    return allocator_->Allocate(size, type);
  }

  std::unique_ptr<Buffer> ImportHostMemory(std::span<char> memory) override {
    return allocator_->Import(memory);
  }

  absl::StatusOr<std::unique_ptr<Buffer>> Import(uint64_t size, Fd descriptor) override {
    return allocator_->Import(size, std::move(descriptor));
  }

  absl::StatusOr<std::unique_ptr<Buffer>> CopyReadOnly(std::span<const char> bytes) override {
    return allocator_->CopyReadOnly(bytes);
  }

  uint64_t UnusedBytes() override { return allocator_->UnusedBytes(); }

  std::optional<uint64_t> DriverBytes() override {
    return nvml_ != nullptr ? allocator_->OtherBytes(*nvml_) : std::nullopt;
  }

  absl::StatusOr<std::string> CompilerIdentity(v1::KernelFormat format) override {
    if (format != v1::KERNEL_FORMAT_CUDA) return "";
    ASSIGN_OR_RETURN(const Nvrtc nvrtc, LoadNvrtc());
    return absl::StrCat(nvrtc.Identity(), " ", Architecture(*context_.api, context_.device));
  }

  std::vector<std::string> IncludeFolders() override {
    const auto nvrtc = LoadNvrtc();
    return nvrtc.ok() ? nvrtc->include_folders() : std::vector<std::string>();
  }

  std::string_view UnsupportedReason() const override {
    return "a CUDA kernel runs on the GPU's multiprocessors, which have no operating system";
  }

  absl::StatusOr<Binary> Compile(const v1::ProgramSource& source,
                                 OfflineCompiler& offline) override {
    // Such as "13 sm_90": the driver's major version, which chooses an NVRTC, and the architecture.
    return offline.CompileOffline(absl::StrCat(context_.api->version / 1000, " ",
                                               Architecture(*context_.api, context_.device)),
                                  source);
  }

  absl::StatusOr<std::unique_ptr<Program>> Load(const v1::ProgramSource& source,
                                                const Binary& binary) override {
    return CudaProgram::Load(context_, source, binary);
  }

  absl::StatusOr<std::unique_ptr<Queue>> CreateQueue() override {
    const Api& api = *context_.api;
    CUstream stream = nullptr;
    RETURN_IF_ERROR(
        api.Check(api.cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING), "cuStreamCreate"));
    return std::make_unique<CudaQueue>(context_, stream);
  }

  std::unique_ptr<Graph> CreateGraph(std::span<const Command> commands) override {
    return BuildGraph(context_, commands);
  }

  absl::StatusOr<std::array<char, TensorShape::kBytes>> EncodeTensorMap(
      uint64_t address, const TensorShape& shape) override {
    return EncodeTiled(*context_.api, address, shape);
  }

  absl::Status EnqueueGemm(Queue& queue, const Gemm& gemm) override {
    if (blas_ == nullptr) {
      ASSIGN_OR_RETURN(blas_, Blas::Create(context_.api->version / 1000));
    }
    return blas_->Enqueue(static_cast<CudaQueue&>(queue).stream(), gemm);
  }

  // The driver prints whenever it synchronises. No queue is ordered with the default stream.
  void FlushOutput() override { context_.Enter().cuStreamSynchronize(nullptr); }

 private:
  absl::StatusOr<Nvrtc> LoadNvrtc() const { return Nvrtc::Load(context_.api->version / 1000); }

  const Context context_;
  const std::unique_ptr<Nvml> nvml_;
  std::unique_ptr<Allocator> allocator_;
  std::unique_ptr<Blas> blas_;
};

class CudaDriver final : public Driver, public HostUser {
 public:
  absl::StatusOr<std::vector<v1::Device>> Enumerate() override {
    ASSIGN_OR_RETURN(const Api* api, Api::Get());
    int count = 0;
    RETURN_IF_ERROR(api->Check(api->cuDeviceGetCount(&count), "cuDeviceGetCount"));
    const bool has_nvrtc = Nvrtc::Load(api->version / 1000).ok();
    std::vector<v1::Device> devices;
    for (int i = 0; i < count; ++i) {
      ASSIGN_OR_RETURN(devices.emplace_back(), Describe(*api, i, has_nvrtc));
    }
    return devices;
  }

  HostNeeds Needs() const override {
    return {
        .readable = {"/proc/driver/nvidia", "/usr/local/cuda*", "/usr/local/nvidia", "/etc/nvidia"},
        .devices = {"/dev/nvidia*", "/dev/dxg"}};
  }

  Variables DeclareVariables() const override {
    // The driver's cache is off without the sandbox too, since it overlooks a change in an included
    // file.
    return {.passed = {"CUDA_", "CUBLAS_", "NVIDIA_"}, .forced = {"CUDA_CACHE_DISABLE=1"}};
  }

  absl::StatusOr<std::unique_ptr<Device>> Open(uint32_t index) override {
    Context context;
    ASSIGN_OR_RETURN(context.api, Api::Get());
    const Api& api = *context.api;
    RETURN_IF_ERROR(
        api.Check(api.cuDeviceGet(&context.device, static_cast<int>(index)), "cuDeviceGet"));
    CUuuid uuid{};
    RETURN_IF_ERROR(api.Check(api.cuDeviceGetUuid(&uuid, context.device), "cuDeviceGetUuid"));
    auto nvml = Nvml::Open(FormatUuid(uuid.bytes)).value_or(nullptr);
    // Before there is a context, that is a process outside this container with the same number.
    if (nvml != nullptr && nvml->BytesOf(getpid())) nvml = nullptr;
    RETURN_IF_ERROR(api.Check(api.cuDevicePrimaryCtxRetain(&context.handle, context.device),
                              "cuDevicePrimaryCtxRetain"));
    auto device = std::make_unique<CudaDevice>(context, std::move(nvml));
    RETURN_IF_ERROR(device->Start());
    return device;
  }

  absl::StatusOr<Binary> CompileOffline(std::string_view target,
                                        const v1::ProgramSource& source) override {
    const std::pair<std::string_view, std::string_view> parts = absl::StrSplit(target, ' ');
    int driver_major = 0;
    if (!absl::SimpleAtoi(parts.first, &driver_major)) return Internal("bad target ", target);
    ASSIGN_OR_RETURN(const Nvrtc nvrtc, Nvrtc::Load(driver_major));
    ASSIGN_OR_RETURN(TypedBinary typed, nvrtc.Compile(source, parts.second));
    return std::move(typed).Pack();
  }
};

}  // namespace

std::unique_ptr<Driver> CreateDriver(Options&) { return std::make_unique<CudaDriver>(); }

}  // namespace acceld::backend::cuda

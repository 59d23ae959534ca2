#include "backends/cuda/driver.h"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "acceld/v1/device.pb.h"
#include "acceld/v1/handles.pb.h"
#include "acceld/v1/program.pb.h"
#include "backends/cuda/api.h"
#include "backends/cuda/arrays.h"
#include "backends/cuda/blas.h"
#include "backends/cuda/compilers/compilers.h"
#include "backends/cuda/compilers/target.h"
#include "backends/cuda/describe.h"
#include "backends/cuda/devices.h"
#include "backends/cuda/graph.h"
#include "backends/cuda/memory.h"
#include "backends/cuda/mps.h"
#include "backends/cuda/nvml.h"
#include "backends/cuda/program.h"
#include "backends/cuda/queue.h"
#include "backends/cuda/stacks.h"
#include "backends/cuda/tensor_map.h"
#include "backends/discovery.h"
#include "backends/features.h"
#include "backends/host_needs.h"
#include "backends/images.h"
#include "backends/native_handles.h"
#include "backends/onnx/provider.h"
#include "backends/program_state.h"
#include "backends/read_only_memory.h"
#include "backends/toolchain/header_search.h"
#include "backends/torch.h"
#include "backends/variables.h"
#include "backends/virtual_memory.h"
#include "base/api/errors.h"
#include "base/api/images.h"
#include "base/api/shapes.h"
#include "base/os/file.h"
#include "base/status_macros.h"

namespace acceld::backend::cuda {
namespace {

CompileTarget TargetOf(const Api& api, CUdevice device) {
  return {api.version / 1000, Architecture(api, device)};
}

absl::Status CheckShareable(const NativeObject& object) {
  if (object.image == nullptr) return absl::OkStatus();
  return Unsupported("CUDA shares buffers, and no images; copy the image to or from a buffer");
}

class CudaDevice final : public Device,
                         public onnx::ModelDevice,
                         public onnx::ModelMemory,
                         public HeaderSearch,
                         public ImageSupport,
                         public LastingBinaries,
                         public TensorMapEncoder,
                         public MatrixLibrary,
                         public MemoryImporter,
                         public MemoryMeter,
                         public NativeHandles,
                         public OutputBuffer,
                         public VirtualMemory,
                         public ReadOnlyMemory {
 public:
  // Takes over a retained primary context. `nvml` may be null.
  CudaDevice(const Context& context, std::unique_ptr<Nvml> nvml, Compilers& compilers,
             bool line_info)
      : context_(context), nvml_(std::move(nvml)), compilers_(compilers), line_info_(line_info) {}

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

  absl::StatusOr<std::unique_ptr<Image>> CreateImage(const ImageShape& shape) override {
    return CudaImage::Create(*context_.api, *allocator_, shape);
  }

  absl::Status EnqueueImageTransfer(Queue& queue, const ImageTransfer& transfer) override {
    return static_cast<const CudaImage*>(transfer.image)
        ->Transfer(transfer, static_cast<CudaQueue&>(queue).stream());
  }

  std::unique_ptr<Buffer> ImportHostMemory(std::span<char> memory) override {
    return allocator_->Import(memory);
  }

  absl::StatusOr<std::unique_ptr<Buffer>> Import(uint64_t size, Fd descriptor) override {
    return allocator_->Import(size, std::move(descriptor), /*dedicated=*/true);
  }

  absl::StatusOr<ExportedMemory> AllocateExported(const NativeObject& object) override {
    RETURN_IF_ERROR(CheckShareable(object));
    ExportedMemory exported;
    ASSIGN_OR_RETURN(exported.whole, allocator_->ExportPages(object.size, exported.descriptor));
    v1::NativeMemory& description = exported.description;
    description.set_type(v1::NativeMemory::TYPE_CUDA);
    description.set_size(exported.whole->properties().size);
    return exported;
  }

  absl::StatusOr<std::unique_ptr<Buffer>> ImportNative(const NativeObject& object,
                                                       const v1::NativeMemory& memory,
                                                       Fd descriptor) override {
    RETURN_IF_ERROR(CheckShareable(object));
    RETURN_IF_ERROR(CheckImportSize(memory, object.size));
    auto buffer = allocator_->Import(memory, std::move(descriptor));
    return buffer.ok() ? std::move(buffer) : DescriptorRefused(buffer.status());
  }

  absl::StatusOr<std::unique_ptr<Buffer>> CopyReadOnly(std::span<const char> bytes) override {
    return allocator_->CopyReadOnly(bytes);
  }

  std::optional<VirtualRange> ReserveAddresses() override { return allocator_->ReserveAddresses(); }

  absl::StatusOr<std::unique_ptr<Buffer>> MapPages(uint64_t address, uint64_t size) override {
    return allocator_->MapPages(address, size);
  }

  onnx::Provider ModelProvider() const override {
    // By default it would round the factors of F32 products to 10 bits.
    return {.name = std::string(onnx::kCudaProvider),
            .options = {{"use_tf32", "0"}},
            .cuda_device = context_.device,
            .cuda_stream = CU_STREAM_LEGACY};
  }

  absl::Status Finish(Queue& queue) override {
    // The provider's kernels need the usual stacks, as PyTorch's do.
    ASSIGN_OR_RETURN(void* stream, static_cast<CudaQueue&>(queue).TorchStream());
    const Api& api = *context_.api;
    return api.Check(api.cuStreamSynchronize(static_cast<CUstream>(stream)), "cuStreamSynchronize");
  }

  void* AllocateForModel(size_t size) override {
    context_.Enter();
    CUdeviceptr address = 0;
    context_.api->cuMemAlloc(&address, size);
    return std::bit_cast<void*>(address);
  }

  void FreeForModel(void* memory) override {
    context_.Enter();
    context_.api->cuMemFree(std::bit_cast<CUdeviceptr>(memory));
  }

  absl::Status CopyForModel(void* target, const void* source, size_t size) override {
    const Api& api = *context_.api;
    return api.Check(api.cuMemcpyAsync(std::bit_cast<CUdeviceptr>(target),
                                       std::bit_cast<CUdeviceptr>(source), size, CU_STREAM_LEGACY),
                     "cuMemcpyAsync");
  }

  absl::Status FinishModels() override {
    return context_.api->Check(context_.api->cuStreamSynchronize(CU_STREAM_LEGACY),
                               "cuStreamSynchronize");
  }

  uint64_t UnusedBytes() override { return allocator_->UnusedBytes(); }

  std::optional<uint64_t> DriverBytes() override {
    const auto measured = nvml_ != nullptr ? allocator_->OtherBytes(*nvml_) : std::nullopt;
    // Larger stacks must be charged even where nothing can be measured.
    return measured ? measured : stacks_.EstimateContextBytes();
  }

  absl::StatusOr<std::string> CompilerIdentity(v1::KernelFormat format) override {
    if (format != v1::KERNEL_FORMAT_CUDA) return "";
    return absl::StrCat(compilers_.Identity(Target()), line_info_ ? " -lineinfo" : "");
  }

  std::string BinaryTarget() const override { return Target().architecture; }

  std::vector<std::string> IncludeFolders() override { return compilers_.IncludeFolders(Target()); }

  std::string_view UnsupportedReason() const override {
    return "a CUDA kernel runs on the GPU's multiprocessors, which have no operating system";
  }

  absl::StatusOr<Binary> Compile(const v1::ProgramSource& source,
                                 OfflineCompiler& offline) override {
    v1::ProgramSource asked = source;
    if (line_info_) asked.add_options("-lineinfo");
    return Compilers::Compile(Target(), asked, offline);
  }

  absl::StatusOr<std::unique_ptr<Program>> Load(const v1::ProgramSource& source,
                                                const Binary& binary) override {
    return CudaProgram::Load(context_, stacks_, source, binary);
  }

  absl::StatusOr<std::unique_ptr<Queue>> CreateQueue() override {
    const Api& api = *context_.api;
    CUstream stream = nullptr;
    RETURN_IF_ERROR(
        api.Check(api.cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING), "cuStreamCreate"));
    return std::make_unique<CudaQueue>(context_, stacks_, stream);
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
      ASSIGN_OR_RETURN(blas_, Blas::Create(*context_.api, context_.device));
    }
    return blas_->Enqueue(static_cast<CudaQueue&>(queue).stream(), gemm);
  }

  // The driver prints whenever it synchronises. No queue is ordered with the default stream.
  void FlushOutput() override { context_.Enter().cuStreamSynchronize(CU_STREAM_LEGACY); }

 private:
  CompileTarget Target() const { return TargetOf(*context_.api, context_.device); }

  const Context context_;
  Stacks stacks_{context_};
  const std::unique_ptr<Nvml> nvml_;
  Compilers& compilers_;
  const bool line_info_;
  std::unique_ptr<Allocator> allocator_;
  std::unique_ptr<Blas> blas_;
};

class CudaDriver final : public Driver,
                         public HostUser,
                         public Discovery,
                         public UuidOpener,
                         public TorchDriver,
                         public onnx::ModelDriver {
 public:
  explicit CudaDriver(Options& options) : compilers_(options) {
    options.Read("line_info", line_info_);
  }

  absl::StatusOr<std::vector<v1::Device>> Enumerate() override {
    ASSIGN_OR_RETURN(found_, FindDevices());
    ASSIGN_OR_RETURN(const Api* api, Api::Load());
    if (auto warning = WarnOfMps()) found_.warnings.push_back(*std::move(warning));
    std::map<std::string, Compilers::Report> by_architecture;
    std::vector<v1::Device> devices;
    for (const FoundDevices::Device& found : found_.devices) {
      const std::string& architecture = found.info.architecture();
      const auto [entry, is_new] = by_architecture.try_emplace(architecture);
      Compilers::Report& compilers = entry->second;
      if (is_new) compilers = compilers_.Describe({api->version / 1000, architecture});
      for (const std::string& warning : compilers.warnings)
        found_.warnings.push_back(absl::StrCat("cuda:", devices.size(), ": ", warning));
      auto& formats = *devices.emplace_back(found.info).mutable_kernel_formats();
      if (!compilers.compiles) continue;
      // The device's own language comes first.
      formats.Add(v1::KERNEL_FORMAT_CUDA);
      std::rotate(formats.begin(), formats.end() - 1, formats.end());
    }
    return devices;
  }

  bool IsExclusive(uint32_t index) const override { return found_.devices[index].exclusive; }
  std::vector<std::string> Warnings() const override { return found_.warnings; }

  std::string_view TorchDeviceType() const override { return "cuda"; }
  std::string_view ModelProviderName() const override { return onnx::kCudaProvider; }

  HostNeeds Needs() const override {
    HostNeeds needs{.readable = {"/proc/driver/nvidia*", "/usr/local/cuda*", "/usr/local/nvidia",
                                 "/etc/nvidia"},
                    .devices = {"/dev/nvidia*", "/dev/dxg"}};
    compilers_.AddNeeds(needs);
    return needs;
  }

  Variables DeclareVariables() const override {
    // The driver's cache is off without the sandbox too, since it overlooks a change in an included
    // file.
    return {.passed = {"CUDA_", "CUBLAS_", "NVIDIA_"},
            .forced = {"CUDA_CACHE_DISABLE=1", "USE_PYTORCH_KERNEL_CACHE=0", kBypassMps}};
  }

  absl::StatusOr<std::unique_ptr<Device>> Open(uint32_t index) override {
    if (found_.devices.empty()) {
      ASSIGN_OR_RETURN(found_, FindDevices());
    }
    if (index >= found_.devices.size()) return Unavailable("there is no CUDA device ", index);
    return OpenByUuid(found_.devices[index].info.uuid());
  }

  absl::StatusOr<std::unique_ptr<Device>> OpenByUuid(std::string_view uuid) override {
    ASSIGN_OR_RETURN(Context context, FindByUuid(uuid));
    auto nvml = Nvml::Open(uuid).value_or(nullptr);
    // Before there is a context, that is a process outside this container with the same number.
    if (nvml != nullptr && nvml->BytesOf(getpid())) nvml = nullptr;
    RETURN_IF_ERROR(RetainContext(context));
    auto device = std::make_unique<CudaDevice>(context, std::move(nvml), compilers_, line_info_);
    RETURN_IF_ERROR(device->Start());
    return device;
  }

  absl::StatusOr<Binary> CompileOffline(std::string_view target,
                                        const v1::ProgramSource& source) override {
    return compilers_.CompileOffline(target, source);
  }

 private:
  Compilers compilers_;
  FoundDevices found_;
  bool line_info_ = false;
};

}  // namespace

std::unique_ptr<Driver> CreateDriver(Options& options) {
  return std::make_unique<CudaDriver>(options);
}

}  // namespace acceld::backend::cuda

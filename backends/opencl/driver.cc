#include "backends/opencl/driver.h"

#include <algorithm>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "acceld/v1/device.pb.h"
#include "acceld/v1/program.pb.h"
#include "backends/host/device.h"
#include "backends/host_needs.h"
#include "backends/images.h"
#include "backends/opencl/api.h"
#include "backends/opencl/buffer.h"
#include "backends/opencl/devices.h"
#include "backends/opencl/downloads.h"
#include "backends/opencl/image.h"
#include "backends/opencl/program.h"
#include "backends/opencl/queue.h"
#include "backends/read_only_memory.h"
#include "backends/variables.h"
#include "base/api/errors.h"
#include "base/api/images.h"
#include "base/status_macros.h"

namespace acceld::backend::opencl {
namespace {

bool IsPocl(const Context& context) {
  return PlatformInfo(context, CL_PLATFORM_NAME) == "Portable Computing Language";
}

bool IsCpu(const Context& context) {
  return (context.Info<cl_device_type>(CL_DEVICE_TYPE) & CL_DEVICE_TYPE_CPU) != 0;
}

std::string IdentifyCompiler(const Context& context) {
  return absl::StrCat(PlatformInfo(context, CL_PLATFORM_VERSION), "\n",
                      context.Info<std::string>(CL_DEVICE_NAME), "\n",
                      context.Info<std::string>(CL_DEVICE_VERSION), "\n",
                      context.Info<std::string>(CL_DRIVER_VERSION), "\n",
                      absl::StrJoin(PathsIn("POCL_WORK_GROUP_METHOD"), ""));
}

class ClDevice final : public Device, public ImageSupport, public ReadOnlyImporter {
 public:
  explicit ClDevice(Context context) : context_(std::move(context)) {}

  absl::StatusOr<std::unique_ptr<Buffer>> Allocate(uint64_t size, v1::MemoryType type) override {
    if (type != v1::MEMORY_TYPE_DEVICE_LOCAL) return host::AllocateUnreachable(size);
    cl_int result = CL_SUCCESS;
    cl_mem memory = context_.api.clCreateBuffer(context_.handle.get(), CL_MEM_READ_WRITE, size,
                                                nullptr, &result);
    if (result != CL_SUCCESS) return DriverOutOfMemory(size, 0);
    return std::make_unique<ClBuffer>(context_.api, memory, size);
  }

  absl::StatusOr<std::unique_ptr<Image>> CreateImage(const ImageShape& shape) override {
    return ClImage::Create(context_, shape);
  }

  absl::Status EnqueueImageTransfer(Queue& queue, const ImageTransfer& transfer) override {
    return EnqueueOnClQueue(queue, transfer);
  }

  // Any other driver may keep a copy of its own, which nothing would protect.
  std::unique_ptr<Buffer> ImportReadOnly(std::span<char> pages) override {
    if (!IsPocl(context_) || !IsCpu(context_)) return nullptr;
    cl_int result = CL_SUCCESS;
    cl_mem memory =
        context_.api.clCreateBuffer(context_.handle.get(), CL_MEM_READ_ONLY | CL_MEM_USE_HOST_PTR,
                                    pages.size(), pages.data(), &result);
    if (result != CL_SUCCESS) return nullptr;
    return std::make_unique<ClBuffer>(context_.api, memory, pages.size());
  }

  // To use a buffer while another queue uses a sub-buffer of it is undefined.
  bool SuitsSlabs() const override { return false; }

  absl::StatusOr<std::string> CompilerIdentity(v1::KernelFormat) override {
    return IdentifyCompiler(context_);
  }

  std::string_view UnsupportedReason() const override {
    return "an OpenCL work-item has only its language's built-in functions";
  }

  absl::StatusOr<Binary> Compile(const v1::ProgramSource& source,
                                 OfflineCompiler& offline) override {
    // OpenCL compiles only in a context, and a second one on a GPU would take memory that no budget
    // counts: 527 MiB on an H100.
    if (!IsCpu(context_)) return BuildProgram(context_, source);
    return offline.CompileOffline(IdentifyCompiler(context_), source);
  }

  absl::StatusOr<std::unique_ptr<Program>> Load(const v1::ProgramSource& source,
                                                const Binary& binary) override {
    return ClProgram::Load(context_, source, binary);
  }

  absl::StatusOr<std::unique_ptr<Queue>> CreateQueue() override {
    return CreateClQueue(context_, *this, downloads_);
  }

 private:
  const Context context_;
  Downloads downloads_{context_.api};
};

class ClDriver final : public Driver, public HostUser {
 public:
  absl::StatusOr<std::vector<v1::Device>> Enumerate() override {
    RETURN_IF_ERROR(Start());
    return Describe(found_);
  }

  HostNeeds Needs() const override {
    HostNeeds needs = GpuNeeds({"OCL_ICD_VENDORS", "OCL_ICD_FILENAMES", "OPENCL_VENDOR_PATH"});
    needs.readable.insert(needs.readable.end(),
                          {"/etc/OpenCL", "/opt/rocm*", "/opt/amdgpu*", "/opt/intel"});
    needs.devices.emplace_back("/dev/kfd");
    // PoCL runs a linker for each kernel.
    if (std::ranges::any_of(found_, IsPocl)) needs.programs = {"ld"};
    return needs;
  }

  Variables DeclareVariables() const override {
    // AMD's and Intel's are here too, since a build may lack the ROCm and Level Zero backends.
    return {.passed = {"OCL_", "OPENCL_", "POCL_", "RUSTICL_", "AMD_", "GPU_", "HIP_", "HSA_",
                       "HSAKMT_", "ROC_", "ROCM_", "ROCR_", "IGC_", "NEO",
                       "OverrideDefaultFP64Settings=", "ZE_", "ZEX_"},
            .forced_in_sandbox = {"AMD_COMGR_CACHE=0", "NEO_CACHE_PERSISTENT=0"},
            // PoCL's default method miscompiles some loops that have barriers.
            .defaults = {"POCL_WORK_GROUP_METHOD=cbs"},
            .scratch_folders = {"POCL_CACHE_DIR"}};
  }

  absl::StatusOr<std::unique_ptr<Device>> Open(uint32_t index) override {
    RETURN_IF_ERROR(Start());
    if (index >= found_.size()) return Unavailable("the device has disappeared");
    ASSIGN_OR_RETURN(Context context, OpenContext(found_[index]));
    return std::make_unique<ClDevice>(std::move(context));
  }

  absl::StatusOr<Binary> CompileOffline(std::string_view target,
                                        const v1::ProgramSource& source) override {
    if (!offline_context_ || IdentifyCompiler(*offline_context_) != target) {
      RETURN_IF_ERROR(Start());
      // Not by its index, since a process without device nodes finds fewer devices.
      const auto device = std::ranges::find(found_, target, IdentifyCompiler);
      if (device == found_.end()) return Unavailable("the device has disappeared");
      ASSIGN_OR_RETURN(Context context, OpenContext(*device));
      offline_context_.emplace(std::move(context));
    }
    return BuildProgram(*offline_context_, source);
  }

 private:
  absl::Status Start() {
    if (!found_.empty()) return absl::OkStatus();
    ASSIGN_OR_RETURN(found_, ListDevices());
    return absl::OkStatus();
  }

  std::vector<Context> found_;
  std::optional<Context> offline_context_;
};

}  // namespace

std::unique_ptr<Driver> CreateDriver(Options&) { return std::make_unique<ClDriver>(); }

}  // namespace acceld::backend::opencl

#include "backends/wgpu/driver.h"

#include <algorithm>
#include <cstdint>
#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "acceld/v1/device.pb.h"
#include "acceld/v1/program.pb.h"
#include "backends/describe.h"
#include "backends/handle.h"
#include "backends/host/device.h"
#include "backends/host_needs.h"
#include "backends/images.h"
#include "backends/opengl/driver.h"
#include "backends/shaders/compiler.h"
#include "backends/vulkan/driver.h"
#include "backends/wgpu/api.h"
#include "backends/wgpu/buffer.h"
#include "backends/wgpu/image.h"
#include "backends/wgpu/program.h"
#include "backends/wgpu/queue.h"
#include "backends/wgsl/rules.h"
#include "base/api/errors.h"
#include "base/api/extent.h"
#include "base/api/images.h"
#include "base/status_macros.h"

namespace acceld::backend::wgpu {
namespace {

struct Adapter {
  Owned<WGPUAdapter> handle;
  WGPULimits limits{};
  WGPUNativeLimits native_limits{};
  std::vector<WGPUFeatureName> features;
  v1::Device info;
};

void DescribeLimits(const WGPULimits& limits, v1::DeviceLimits& out) {
  const uint32_t groups = limits.maxComputeWorkgroupsPerDimension;
  out.set_max_buffer_bytes(std::min(out.max_buffer_bytes(), limits.maxBufferSize / 256 * 256));
  *out.mutable_max_grid() = ToDim3({groups, groups, groups});
  *out.mutable_max_block() =
      ToDim3({limits.maxComputeWorkgroupSizeX, limits.maxComputeWorkgroupSizeY,
              limits.maxComputeWorkgroupSizeZ});
  out.set_max_block_threads(limits.maxComputeInvocationsPerWorkgroup);
  out.set_max_shared_bytes(limits.maxComputeWorkgroupStorageSize);
  out.set_max_storage_binding_bytes(limits.maxStorageBufferBindingSize / 4 * 4);
  out.set_max_uniform_binding_bytes(limits.maxUniformBufferBindingSize);
  out.set_storage_offset_alignment(limits.minStorageBufferOffsetAlignment);
  out.set_uniform_offset_alignment(limits.minUniformBufferOffsetAlignment);
  out.clear_cooperative_matrix();
}

// wgpu tells nothing of a device's identity or memory, so those are as the API below it has them.
void Describe(const Api& api, const v1::Device& below, Adapter& adapter) {
  adapter.native_limits.chain.sType = Standard(WGPUSType_NativeLimits);
  adapter.limits.nextInChain = &adapter.native_limits.chain;
  api.wgpuAdapterGetLimits(adapter.handle.get(), &adapter.limits);
  adapter.limits.nextInChain = nullptr;

  v1::Device& device = adapter.info = below;
  device.set_driver_version("wgpu on " + below.driver_version());
  device.set_coherent_memory(false);
  device.set_device_addresses(false);
  device.clear_heaps();
  AddHeaps(device, below.heaps(0).size_bytes());
  DescribeLimits(adapter.limits, *device.mutable_limits());
  device.clear_features();
  device.add_features(v1::FEATURE_INDIRECT_LAUNCH);
  device.clear_kernel_formats();
  for (const auto format :
       {v1::KERNEL_FORMAT_WGSL, v1::KERNEL_FORMAT_SPIRV, v1::KERNEL_FORMAT_GLSL})
    device.add_kernel_formats(format);
  device.clear_number_formats();
  const auto enable = [&](WGPUFeatureName feature,
                          std::initializer_list<v1::NumberFormat> formats) {
    if (api.wgpuAdapterHasFeature(adapter.handle.get(), feature) == 0) return;
    adapter.features.push_back(feature);
    device.mutable_number_formats()->Add(formats.begin(), formats.end());
  };
  enable(Standard(WGPUNativeFeature_PushConstants),
         {v1::NUMBER_FORMAT_I32, v1::NUMBER_FORMAT_U32, v1::NUMBER_FORMAT_F32});
  enable(Standard(WGPUNativeFeature_ShaderInt64), {v1::NUMBER_FORMAT_I64, v1::NUMBER_FORMAT_U64});
  enable(WGPUFeatureName_ShaderF16, {v1::NUMBER_FORMAT_F16});
  enable(Standard(WGPUNativeFeature_ShaderF64), {v1::NUMBER_FORMAT_F64});
  enable(Standard(WGPUNativeFeature_Subgroup), {});
  device.clear_image_formats();
  // On OpenGL, wgpu cannot view a cube as layers, nor read every texture back.
  if (!below.architecture().starts_with("vulkan")) return;
  for (const WGPUFeatureName feature :
       {Standard(WGPUNativeFeature_TextureAdapterSpecificFormatFeatures),
        Standard(WGPUNativeFeature_TextureFormat16bitNorm), WGPUFeatureName_Float32Filterable,
        WGPUFeatureName_BGRA8UnormStorage}) {
    enable(feature, {});
  }
  DescribeImages(below, adapter.features, adapter.limits, device);
}

std::string ModelOf(const Api& api, WGPUAdapter adapter) {
  WGPUAdapterInfo info{};
  api.wgpuAdapterGetInfo(adapter, &info);
  std::string model(View(info.device));
  api.wgpuAdapterInfoFreeMembers(info);
  return model;
}

absl::StatusOr<Context> OpenContext(const Api& api, const Adapter& adapter) {
  Context context{api, adapter.limits};
  WGPULimits limits = adapter.limits;
  WGPUNativeLimits native_limits = adapter.native_limits;
  limits.nextInChain = &native_limits.chain;
  const auto on_loss = [](const WGPUDevice* device, WGPUDeviceLostReason, WGPUStringView message,
                          void*, void*) {
    KeepError(device, WGPUErrorType_Internal, message, nullptr, nullptr);
  };
  const WGPUDeviceDescriptor descriptor{
      .requiredFeatureCount = adapter.features.size(),
      .requiredFeatures = adapter.features.data(),
      .requiredLimits = &limits,
      .deviceLostCallbackInfo = {.mode = WGPUCallbackMode_AllowSpontaneous, .callback = on_loss},
      .uncapturedErrorCallbackInfo = {.callback = KeepError}};
  // wgpu-native answers before it returns.
  absl::StatusOr<WGPUDevice> device = Internal("wgpu does not answer");
  const auto take = [](WGPURequestDeviceStatus, WGPUDevice opened, WGPUStringView message,
                       void* place, void*) {
    auto& result = *static_cast<absl::StatusOr<WGPUDevice>*>(place);
    result = opened;
    if (opened == nullptr) result = Unavailable(View(message));
  };
  api.wgpuAdapterRequestDevice(adapter.handle.get(), &descriptor,
                               {nullptr, WGPUCallbackMode_AllowSpontaneous, take, &device});
  RETURN_IF_ERROR(device.status());
  context.device = Own(*device, api.wgpuDeviceRelease);
  context.queue = Own(api.wgpuDeviceGetQueue(*device), api.wgpuQueueRelease);
  return context;
}

class WgpuDevice final : public Device, public ImageSupport {
 public:
  explicit WgpuDevice(Context context) : context_(std::move(context)) {}

  absl::Status Start() {
    const v1::ProgramSource source = wgsl::MoverSource();
    ASSIGN_OR_RETURN(mover_, WgpuProgram::Load(context_, source, source.code()));
    return absl::OkStatus();
  }

  absl::StatusOr<std::unique_ptr<Buffer>> Allocate(uint64_t size, v1::MemoryType type) override {
    if (type != v1::MEMORY_TYPE_DEVICE_LOCAL) return host::AllocateUnreachable(size);
    return WgpuBuffer::Create(context_, size);
  }

  absl::StatusOr<std::unique_ptr<Image>> CreateImage(const ImageShape& shape) override {
    return WgpuImage::Create(context_, shape);
  }

  absl::Status EnqueueImageTransfer(Queue& queue, const ImageTransfer& transfer) override {
    static_cast<WgpuQueue&>(queue).Enqueue(transfer);
    return absl::OkStatus();
  }

  // Its rules for copies and bindings go by whole buffers. It suballocates them itself.
  bool SuitsSlabs() const override { return false; }

  absl::StatusOr<std::string> CompilerIdentity(v1::KernelFormat format) override {
    if (format == v1::KERNEL_FORMAT_WGSL) return "wgsl";
    return shaders::ShaderCompilerIdentity(kSpirvRules);
  }

  std::string_view UnsupportedReason() const override {
    return "a WebGPU shader reaches only its bind groups, even inside a browser";
  }

  absl::StatusOr<Binary> Compile(const v1::ProgramSource& source,
                                 OfflineCompiler& offline) override {
    return offline.CompileOffline(shaders::TargetOf(kSpirvRules), source);
  }

  absl::StatusOr<std::unique_ptr<Program>> Load(const v1::ProgramSource& source,
                                                const Binary& binary) override {
    return WgpuProgram::Load(context_, source, binary.code);
  }

  absl::StatusOr<std::unique_ptr<Queue>> CreateQueue() override {
    return std::make_unique<WgpuQueue>(context_, *this, *mover_);
  }

 private:
  const Context context_;
  std::unique_ptr<Program> mover_;
};

class WgpuDriver final : public Driver, public HostUser {
 public:
  explicit WgpuDriver(std::string graphics_api) : graphics_api_(std::move(graphics_api)) {}

  absl::StatusOr<std::vector<v1::Device>> Enumerate() override {
    RETURN_IF_ERROR(Start());
    std::vector<v1::Device> devices(adapters_.size());
    std::ranges::transform(adapters_, devices.begin(), &Adapter::info);
    return devices;
  }

  HostNeeds Needs() const override { return GpuNeeds({}); }

  absl::StatusOr<std::unique_ptr<Device>> Open(uint32_t index) override {
    RETURN_IF_ERROR(Start());
    if (index >= adapters_.size()) return Unavailable("the device has disappeared");
    ASSIGN_OR_RETURN(Context context, OpenContext(api_, adapters_[index]));
    auto device = std::make_unique<WgpuDevice>(std::move(context));
    RETURN_IF_ERROR(device->Start());
    return device;
  }

  absl::StatusOr<Binary> CompileOffline(std::string_view target,
                                        const v1::ProgramSource& source) override {
    ASSIGN_OR_RETURN(Binary binary, source.format() == v1::KERNEL_FORMAT_WGSL
                                        ? wgsl::ApplyDefines(source)
                                        : shaders::CompileShader(target, source));
    // wgpu runs its compiler, naga, only on a device, so Load has to. A source that would crash it
    // there crashes it here first. Errors are left to Load, since the two devices differ in their
    // features.
    if (const absl::StatusOr<Context>& context = SoftwareContext(); context.ok())
      CheckModule(*context, source, binary.code).IgnoreError();
    return binary;
  }

 private:
  absl::Status Start() {
    if (!adapters_.empty()) return absl::OkStatus();
    ASSIGN_OR_RETURN(api_, Api::Load());
    const bool on_vulkan = graphics_api_ == "vulkan";
    Options none({});
    // This also loads the loader that wgpu will ask for by name.
    below_ = (on_vulkan ? vulkan::CreateDriver : opengl::CreateDriver)(none);
    auto devices = below_->Enumerate();
    RETURN_IF_ERROR(WithContext(devices.status(), graphics_api_));

    const WGPUInstanceExtras extras{
        .chain = {.sType = Standard(WGPUSType_InstanceExtras)},
        .backends = on_vulkan ? WGPUInstanceBackend_Vulkan : WGPUInstanceBackend_GL};
    const WGPUInstanceDescriptor descriptor{&extras.chain};
    instance_ = Own(api_.wgpuCreateInstance(&descriptor), api_.wgpuInstanceRelease);
    std::vector<WGPUAdapter> handles(
        api_.wgpuInstanceEnumerateAdapters(instance_.get(), nullptr, nullptr));
    api_.wgpuInstanceEnumerateAdapters(instance_.get(), nullptr, handles.data());
    for (WGPUAdapter handle : handles) {
      Adapter adapter{Own(handle, api_.wgpuAdapterRelease)};
      // Both list the devices of one model in the driver's order.
      const auto below = std::ranges::find(*devices, ModelOf(api_, handle), &v1::Device::model);
      if (below == devices->end()) continue;
      Describe(api_, *below, adapter);
      devices->erase(below);
      // NVIDIA's OpenGL gives it a context without compute shaders, which shows only on opening.
      if (!on_vulkan && !OpenContext(api_, adapter).ok()) continue;
      if (adapter.native_limits.maxPushConstantSize > 0) adapters_.push_back(std::move(adapter));
    }
    std::ranges::stable_sort(adapters_, {},
                             [](const Adapter& adapter) { return adapter.info.type(); });
    if (!adapters_.empty()) return absl::OkStatus();
    return Unavailable("wgpu can use no device of ", graphics_api_, "; try another wgpu.api");
  }

  // Of a device that runs on the CPU, if the host has one.
  const absl::StatusOr<Context>& SoftwareContext() {
    if (software_context_) return *software_context_;
    Start().IgnoreError();
    const auto adapter = std::ranges::find(adapters_, v1::DEVICE_TYPE_SOFTWARE,
                                           [](const Adapter& each) { return each.info.type(); });
    return software_context_.emplace(adapter != adapters_.end() ? OpenContext(api_, *adapter)
                                                                : Unavailable("there is none"));
  }

  const std::string graphics_api_;
  Api api_;
  std::unique_ptr<Driver> below_;
  Owned<WGPUInstance> instance_;
  std::vector<Adapter> adapters_;
  std::optional<absl::StatusOr<Context>> software_context_;
};

}  // namespace

std::unique_ptr<Driver> CreateDriver(Options& options) {
  std::string graphics_api = "vulkan";
  options.ReadChoice("api", {"vulkan", "opengl"}, graphics_api);
  return std::make_unique<WgpuDriver>(std::move(graphics_api));
}

}  // namespace acceld::backend::wgpu

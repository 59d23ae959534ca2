#include "backends/opengl/driver.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>
#include <filesystem>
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
#include "acceld/v1/device.pb.h"
#include "acceld/v1/program.pb.h"
#include "backends/describe.h"
#include "backends/host_needs.h"
#include "backends/images.h"
#include "backends/opengl/api.h"
#include "backends/opengl/buffer.h"
#include "backends/opengl/context.h"
#include "backends/opengl/image.h"
#include "backends/opengl/program.h"
#include "backends/opengl/queue.h"
#include "backends/shaders/glsl.h"
#include "backends/variables.h"
#include "base/api/errors.h"
#include "base/api/extent.h"
#include "base/api/images.h"
#include "base/api/names.h"
#include "base/status_macros.h"
#include "base/text.h"

namespace acceld::backend::opengl {
namespace {

std::string PciAddressOf(const Api& api, EGLDeviceEXT handle) {
  const char* node = api.eglQueryDeviceStringEXT(handle, EGL_DRM_DEVICE_FILE_EXT);
  // A container is often given only the render node.
  if (node == nullptr) node = api.eglQueryDeviceStringEXT(handle, EGL_DRM_RENDER_NODE_FILE_EXT);
  if (node == nullptr) return "";
  std::error_code error;
  const std::string address =
      std::filesystem::canonical(
          "/sys/class/drm" / std::filesystem::path(node).filename() / "device", error)
          .filename();
  return std::ranges::count(address, ':') == 2 ? address : "";
}

// OpenGL does not tell. The catalog corrects this, if another backend has the same GPU.
v1::DeviceType GuessType(const v1::Device& device, uint64_t memory) {
  if (absl::StrContains(device.model(), "llvmpipe") ||
      absl::StrContains(device.model(), "softpipe"))
    return v1::DEVICE_TYPE_SOFTWARE;
  const bool on_first_bus = absl::StrContains(device.pci_address(), ":00:");
  return memory == 0 || (on_first_bus && absl::StrContains(device.vendor(), "Intel"))
             ? v1::DEVICE_TYPE_INTEGRATED_GPU
             : v1::DEVICE_TYPE_DISCRETE_GPU;
}

void DescribeLimits(const Context& gl, v1::Device& device) {
  const auto extent = [&](GLenum name) {
    std::array<GLint, 3> values{};
    for (GLuint axis = 0; axis < values.size(); ++axis)
      gl.glGetIntegeri_v(name, axis, &values[axis]);
    return ToDim3(std::bit_cast<Extent>(values));
  };
  v1::DeviceLimits& limits = *device.mutable_limits();
  // OpenGL names no limit. Mesa keeps sizes and offsets in 32 bits, and some are signed.
  const bool mesa = absl::StrContains(device.driver_version(), "Mesa");
  limits.set_max_buffer_bytes(
      std::min(device.heaps(0).size_bytes(), mesa ? 2 * kGiB - kMiB : UINT64_MAX));
  limits.set_max_allocations(1 << 20);
  limits.set_allocation_granularity(256);
  *limits.mutable_max_grid() = extent(GL_MAX_COMPUTE_WORK_GROUP_COUNT);
  *limits.mutable_max_block() = extent(GL_MAX_COMPUTE_WORK_GROUP_SIZE);
  limits.set_max_block_threads(gl.Integer(GL_MAX_COMPUTE_WORK_GROUP_INVOCATIONS));
  limits.set_max_shared_bytes(gl.Integer(GL_MAX_COMPUTE_SHARED_MEMORY_SIZE));
  limits.set_max_storage_binding_bytes(gl.Integer(GL_MAX_SHADER_STORAGE_BLOCK_SIZE));
  limits.set_max_uniform_binding_bytes(gl.Integer(GL_MAX_UNIFORM_BLOCK_SIZE));
  limits.set_storage_offset_alignment(gl.Integer(GL_SHADER_STORAGE_BUFFER_OFFSET_ALIGNMENT));
  limits.set_uniform_offset_alignment(gl.Integer(GL_UNIFORM_BUFFER_OFFSET_ALIGNMENT));
  if (gl.HasExtension("GL_KHR_shader_subgroup"))
    limits.set_subgroup_size(gl.Integer(GL_SUBGROUP_SIZE_KHR));
}

v1::Device Describe(const Context& gl, EGLDeviceEXT handle) {
  v1::Device device;
  device.set_model(gl.Text(GL_RENDERER));
  device.set_vendor(gl.Text(GL_VENDOR));
  device.set_driver_version(gl.Text(GL_VERSION));
  device.set_architecture(
      absl::StrCat("opengl", gl.Integer(GL_MAJOR_VERSION), ".", gl.Integer(GL_MINOR_VERSION)));
  device.set_pci_address(PciAddressOf(gl, handle));
  std::array<GLubyte, GL_UUID_SIZE_EXT> uuid{};
  if (gl.HasExtension("GL_EXT_memory_object"))
    gl.glGetUnsignedBytei_vEXT(GL_DEVICE_UUID_EXT, 0, uuid.data());
  device.set_uuid(uuid != decltype(uuid)() ? FormatUuid(uuid.data())
                                           : MadeUpUuid(device.model() + device.pci_address()));
  const uint64_t memory = gl.HasExtension("GL_NVX_gpu_memory_info")
                              ? gl.Integer(GL_GPU_MEMORY_INFO_DEDICATED_VIDMEM_NVX) * kKiB
                              : 0;
  device.set_type(GuessType(device, memory));
  AddHeaps(device, memory);
  DescribeLimits(gl, device);
  DescribeImages(gl, device);
  device.set_coherent_memory(true);
  if (device.type() != v1::DEVICE_TYPE_SOFTWARE)
    device.set_worker_overhead_bytes(kGraphicsWorkerBytes);
  for (const auto format :
       {v1::NUMBER_FORMAT_I32, v1::NUMBER_FORMAT_U32, v1::NUMBER_FORMAT_F32, v1::NUMBER_FORMAT_F64})
    device.add_number_formats(format);
  if (gl.HasExtension("GL_ARB_gpu_shader_int64")) {
    device.add_number_formats(v1::NUMBER_FORMAT_I64);
    device.add_number_formats(v1::NUMBER_FORMAT_U64);
  }
  device.add_features(v1::FEATURE_INDIRECT_LAUNCH);
  device.add_features(v1::FEATURE_TIMESTAMPS);
  device.add_kernel_formats(v1::KERNEL_FORMAT_GLSL);
  return device;
}

class GlDevice final : public Device, public ImageSupport {
 public:
  explicit GlDevice(std::unique_ptr<Context> context) : context_(std::move(context)) {}

  absl::Status Start() {
    ASSIGN_OR_RETURN(parameters_, Allocate(kParameterBytes, v1::MEMORY_TYPE_DEVICE_LOCAL));
    ASSIGN_OR_RETURN(placeholder_, Allocate(sizeof(uint32_t), v1::MEMORY_TYPE_HOST_VISIBLE));
    std::fill_n(placeholder_->properties().host, sizeof(uint32_t), 0);
    return absl::OkStatus();
  }

  absl::StatusOr<std::unique_ptr<Buffer>> Allocate(uint64_t size, v1::MemoryType type) override {
    return GlBuffer::Create(*context_, size, type);
  }

  absl::StatusOr<std::unique_ptr<Image>> CreateImage(const ImageShape& shape) override {
    return GlImage::Create(*context_, shape);
  }

  // All queues are one context.
  absl::Status EnqueueImageTransfer(Queue& /*queue*/, const ImageTransfer& transfer) override {
    return GlImage::Of(transfer.image).Transfer(transfer);
  }

  absl::StatusOr<std::string> CompilerIdentity(v1::KernelFormat) override {
    return shaders::GlslCompilerIdentity() + " for opengl";
  }

  std::string_view UnsupportedReason() const override {
    return "an OpenGL compute shader reaches only the blocks and images that are bound to it";
  }

  absl::StatusOr<Binary> Compile(const v1::ProgramSource& source,
                                 OfflineCompiler& offline) override {
    return offline.CompileOffline("", source);
  }

  absl::StatusOr<std::unique_ptr<Program>> Load(const v1::ProgramSource& source,
                                                const Binary& binary) override {
    return GlProgram::Load(*context_, source, binary);
  }

  absl::StatusOr<std::unique_ptr<Queue>> CreateQueue() override {
    return CreateGlQueue(*context_, *parameters_, *placeholder_, samplers_);
  }

 private:
  const std::unique_ptr<Context> context_;
  std::unique_ptr<Buffer> parameters_;
  std::unique_ptr<Buffer> placeholder_;
  Samplers samplers_{*context_};
};

class GlDriver final : public Driver, public HostUser {
 public:
  absl::StatusOr<std::vector<v1::Device>> Enumerate() override {
    RETURN_IF_ERROR(Start());
    std::vector<v1::Device> devices(found_.size());
    std::ranges::transform(found_, devices.begin(), &Found::info);
    return devices;
  }

  HostNeeds Needs() const override { return GpuNeeds({}); }

  Variables DeclareVariables() const override {
    return {
        .passed = {"EGL_", "__EGL_", "__GL_", "MESA_", "LP_", "GALLIUM_", "LIBGL_",
                   "DRI_PRIME=", "RADV_", "ACO_", "radeonsi_", "ANV_", "INTEL_", "NVK_", "ZINK_"},
        .forced_in_sandbox = {"MESA_SHADER_CACHE_DISABLE=true", "__GL_SHADER_DISK_CACHE=0"}};
  }

  absl::StatusOr<std::unique_ptr<Device>> Open(uint32_t index) override {
    RETURN_IF_ERROR(Start());
    if (index >= found_.size()) return Unavailable("the device has disappeared");
    ASSIGN_OR_RETURN(auto context, Context::Create(api_, found_[index].handle));
    auto device = std::make_unique<GlDevice>(std::move(context));
    RETURN_IF_ERROR(device->Start());
    return device;
  }

  absl::StatusOr<Binary> CompileOffline(std::string_view,
                                        const v1::ProgramSource& source) override {
    return PrepareGlsl(source);
  }

 private:
  struct Found {
    EGLDeviceEXT handle;
    v1::Device info;
  };

  absl::Status Start() {
    if (!found_.empty()) return absl::OkStatus();
    ASSIGN_OR_RETURN(api_, Api::Load());
    std::array<EGLDeviceEXT, 64> handles{};
    EGLint count = 0;
    api_.eglQueryDevicesEXT(handles.size(), handles.data(), &count);
    absl::Status refusal = Unavailable("EGL finds no device; install an OpenGL driver");
    for (EGLDeviceEXT handle : std::span(handles).first(count)) {
      const auto context = Context::Create(api_, handle);
      if (!context.ok()) {
        refusal = WithContext(context.status(), "EGL finds a device, but");
        continue;
      }
      v1::Device info = Describe(**context, handle);
      // Mesa falls back to software for a GPU that it has no driver for.
      const auto same = [&](const Found& other) {
        return other.info.uuid() == info.uuid() && info.type() == v1::DEVICE_TYPE_SOFTWARE;
      };
      if (info.type() == v1::DEVICE_TYPE_SOFTWARE) info.clear_pci_address();
      if (std::ranges::none_of(found_, same)) found_.push_back({handle, std::move(info)});
    }
    std::ranges::stable_sort(found_, {}, [](const Found& entry) { return entry.info.type(); });
    return found_.empty() ? refusal : absl::OkStatus();
  }

  Api api_;
  std::vector<Found> found_;
};

}  // namespace

std::unique_ptr<Driver> CreateDriver(Options&) { return std::make_unique<GlDriver>(); }

}  // namespace acceld::backend::opengl

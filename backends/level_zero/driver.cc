#include "backends/level_zero/driver.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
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
#include "backends/handle.h"
#include "backends/host_needs.h"
#include "backends/level_zero/adapters.h"
#include "backends/level_zero/api.h"
#include "backends/level_zero/compiler.h"
#include "backends/level_zero/program.h"
#include "backends/level_zero/queue.h"
#include "backends/variables.h"
#include "base/api/errors.h"
#include "base/status_macros.h"

namespace acceld::backend::level_zero {
namespace {

class ZeBuffer final : public Buffer {
 public:
  ZeBuffer(const Context& context, const Properties& properties)
      : Buffer(properties), context_(context) {}
  ~ZeBuffer() override { context_.zeMemFree(context_.handle.get(), PointerTo(this, 0)); }

 private:
  const Context& context_;
};

class ZeDevice final : public Device {
 public:
  ZeDevice(Context context, std::optional<Compiler> compiler)
      : context_(std::move(context)), compiler_(std::move(compiler)), events_(context_) {}

  absl::StatusOr<std::unique_ptr<Buffer>> Allocate(uint64_t size, v1::MemoryType type) override {
    constexpr size_t kAlignment = 256;
    const bool local = type == v1::MEMORY_TYPE_DEVICE_LOCAL;
    const ze_device_mem_alloc_desc_t on_device{ZE_STRUCTURE_TYPE_DEVICE_MEM_ALLOC_DESC};
    const ze_host_mem_alloc_desc_t on_host{ZE_STRUCTURE_TYPE_HOST_MEM_ALLOC_DESC};
    void* memory = nullptr;
    const absl::Status status = Check(
        local ? context_.zeMemAllocDevice(context_.handle.get(), &on_device, size, kAlignment,
                                          context_.adapter.device, &memory)
              : context_.zeMemAllocHost(context_.handle.get(), &on_host, size, kAlignment, &memory),
        "allocating");
    if (absl::IsResourceExhausted(status)) return DriverOutOfMemory(size, 0);
    RETURN_IF_ERROR(status);
    return std::make_unique<ZeBuffer>(
        context_, Buffer::Properties{size, local ? nullptr : static_cast<char*>(memory),
                                     reinterpret_cast<uintptr_t>(memory)});
  }

  absl::StatusOr<std::string> CompilerIdentity(v1::KernelFormat format) override {
    if (format == v1::KERNEL_FORMAT_ZEBIN) return "";
    if (format == v1::KERNEL_FORMAT_OPENCL && clang_identity_.empty()) {
      if (!compiler_) return Unavailable("clang or llvm-spirv has disappeared");
      ASSIGN_OR_RETURN(clang_identity_, compiler_->Identity());
    }
    const Adapter& adapter = context_.adapter;
    return absl::StrCat("level_zero ", adapter.driver_properties.driverVersion, " ",
                        adapter.properties.deviceId, " ",
                        format == v1::KERNEL_FORMAT_OPENCL ? clang_identity_ : "");
  }

  std::string_view UnsupportedReason() const override {
    return "a Level Zero kernel runs on the device's execution units, and links to nothing of the "
           "host's";
  }

  absl::StatusOr<Binary> Compile(const v1::ProgramSource& source,
                                 OfflineCompiler& offline) override {
    if (source.format() != v1::KERNEL_FORMAT_OPENCL || !compiler_)
      return BuildModule(context_, source.name(), source.code(),
                         absl::StrJoin(source.options(), " "));
    ASSIGN_OR_RETURN(const Binary spirv, offline.CompileOffline("", source));
    ASSIGN_OR_RETURN(Binary binary, BuildModule(context_, source.name(), spirv.code, ""));
    binary.log.insert(0, spirv.log);
    return binary;
  }

  absl::StatusOr<std::unique_ptr<Program>> Load(const v1::ProgramSource& source,
                                                const Binary& binary) override {
    return ZeProgram::Load(context_, source, binary);
  }

  absl::StatusOr<std::unique_ptr<Queue>> CreateQueue() override {
    return CreateZeQueue(context_, *this, events_);
  }

 private:
  const Context context_;
  const std::optional<Compiler> compiler_;
  std::string clang_identity_;
  Events events_;
};

class ZeDriver final : public Driver, public HostUser {
 public:
  absl::StatusOr<std::vector<v1::Device>> Enumerate() override {
    RETURN_IF_ERROR(Start());
    std::vector<v1::Device> devices(adapters_.size());
    std::ranges::transform(adapters_, devices.begin(), [this](const Adapter& adapter) {
      return Describe(api_, adapter, compiler_.has_value());
    });
    return devices;
  }

  HostNeeds Needs() const override {
    HostNeeds needs{.readable = {"/opt/intel"}, .devices = {"/dev/dri", "/dev/accel", "/dev/dxg"}};
    if (compiler_) needs.programs = {compiler_->clang, compiler_->translator};
    return needs;
  }

  Variables DeclareVariables() const override {
    return {.passed = {"ZE_", "ZES_"}, .forced_in_sandbox = {"NEO_CACHE_PERSISTENT=0"}};
  }

  absl::StatusOr<std::unique_ptr<Device>> Open(uint32_t index) override {
    RETURN_IF_ERROR(Start());
    if (index >= adapters_.size()) return Unavailable("the device has disappeared");
    const ze_context_desc_t wanted{ZE_STRUCTURE_TYPE_CONTEXT_DESC};
    ze_context_handle_t handle = nullptr;
    RETURN_IF_ERROR(
        Check(api_.zeContextCreate(adapters_[index].driver, &wanted, &handle), "zeContextCreate"));
    return std::make_unique<ZeDevice>(
        Context{api_, adapters_[index], Own(handle, api_.zeContextDestroy)}, compiler_);
  }

  absl::StatusOr<Binary> CompileOffline(std::string_view,
                                        const v1::ProgramSource& source) override {
    if (!compiler_) compiler_ = Compiler::Find();
    if (!compiler_) return Unavailable("clang or llvm-spirv has disappeared");
    return compiler_->Compile(source);
  }

 private:
  absl::Status Start() {
    if (!adapters_.empty()) return absl::OkStatus();
    ASSIGN_OR_RETURN(api_, Api::Load());
    ASSIGN_OR_RETURN(adapters_, ListAdapters(api_));
    compiler_ = Compiler::Find();
    return absl::OkStatus();
  }

  Api api_;
  std::vector<Adapter> adapters_;
  std::optional<Compiler> compiler_;
};

}  // namespace

std::unique_ptr<Driver> CreateDriver(Options&) { return std::make_unique<ZeDriver>(); }

}  // namespace acceld::backend::level_zero

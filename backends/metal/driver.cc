#include "backends/metal/driver.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "acceld/v1/device.pb.h"
#include "acceld/v1/program.pb.h"
#include "backends/attached/connection.h"
#include "backends/attached/device.h"
#include "backends/attached/program.h"
#include "backends/describe.h"
#include "backends/kernel_support.h"
#include "backends/metal/mover_text.h"
#include "backends/metal/signatures.h"
#include "backends/metal/source.h"
#include "base/api/errors.h"
#include "base/bytes.h"
#include "base/os/file.h"
#include "base/status_macros.h"

namespace acceld::backend::metal {
namespace {

absl::Status RefuseFunctionConstants() {
  return Unsupported("Metal's function constants cannot be set; use defines");
}

class MetalProgram final : public attached::AgentProgram {
 public:
  explicit MetalProgram(attached::Connection& connection) : AgentProgram(connection) {}

  absl::Status Load(std::string_view name, std::string_view text, const v1::DeviceLimits& limits) {
    const Signatures read = ReadSignatures(text);
    // Metal ends a process that makes a pipeline without them.
    if (read.has_function_constants) return WithContext(RefuseFunctionConstants(), name);
    ASSIGN_OR_RETURN(*mutable_description().mutable_log(), Compile(name, read.text));
    for (const Signature& signature : read.kernels)
      *mutable_description().add_kernels() = signature.layout;
    return PrepareKernels(
        mutable_description(), [&](int index, v1::Kernel& kernel) -> absl::Status {
          const Signature& signature = read.kernels[index];
          RETURN_IF_ERROR(WithContext(signature.refusal, name));
          ASSIGN_OR_RETURN(const std::string answer, CreateKernel(name, index, SlotsOf(signature)));
          const auto limited = [&](size_t field, uint32_t most) {
            return std::min<uint64_t>(ReadAt<uint64_t>(answer, 8 * field).value_or(0), most);
          };
          kernel.set_max_block_threads(limited(0, limits.max_block_threads()));
          kernel.set_static_shared_bytes(limited(1, limits.max_shared_bytes()));
          // Metal takes multiples of 16.
          if (signature.shared_index) {
            kernel.set_max_dynamic_shared_bytes(
                (limits.max_shared_bytes() - kernel.static_shared_bytes()) / 16 * 16);
          }
          return absl::OkStatus();
        });
  }

  absl::Status Check(const Dispatch& dispatch) const override {
    if (dispatch.layout().max_dynamic_shared_bytes() > 0 && dispatch.shared_bytes == 0)
      return InvalidArgument("the kernel takes threadgroup memory, so give the launch its size");
    for (int i = 0; const Range& range : dispatch.bindings) {
      const std::string& name = dispatch.layout().bindings(i++).name();
      if (range.size == 0)
        return Unsupported("\"", name, "\" is empty, which Metal does not allow");
    }
    return absl::OkStatus();
  }

 private:
  static attached::Slots SlotsOf(const Signature& signature) {
    attached::Slots slots;
    for (const v1::Binding& binding : signature.layout.bindings()) slots.Add(binding);
    for (size_t i = 0; const v1::Parameter& parameter : signature.layout.parameters()) {
      const auto& [index, size] = signature.values[i++];
      slots.AddValue(index, parameter.offset(), size);
    }
    if (signature.shared_index) slots.AddShared(*signature.shared_index);
    return slots;
  }
};

class MetalDevice final : public attached::AgentDevice {
 public:
  using AgentDevice::AgentDevice;

  absl::StatusOr<std::string> CompilerIdentity(v1::KernelFormat /*format*/) override {
    return "msl";
  }

  std::string_view UnsupportedReason() const override {
    return "a Metal kernel reaches only its buffers";
  }

  absl::StatusOr<Binary> Compile(const v1::ProgramSource& source, OfflineCompiler&) override {
    ASSIGN_OR_RETURN(std::string text, JoinSource(source));
    return Binary{std::move(text)};
  }

  absl::StatusOr<std::unique_ptr<Program>> Load(const v1::ProgramSource& source,
                                                const Binary& binary) override {
    if (!source.constants().empty()) return RefuseFunctionConstants();
    auto program = std::make_unique<MetalProgram>(connection());
    RETURN_IF_ERROR(program->Load(source.name(), binary.code, info().limits()));
    return program;
  }

 private:
  v1::ProgramSource MoverSource() const override {
    v1::ProgramSource source;
    source.set_name("move_bytes.metal");
    source.set_code(kMetalMoverText);
    return source;
  }
};

class MetalDriver final : public attached::AgentDriver {
 public:
  using AgentDriver::AgentDriver;

 private:
  void Complete(const v1::Device& /*claimed*/, v1::Device& device) const override {
    device.add_kernel_formats(v1::KERNEL_FORMAT_MSL);
    AddCommonNumberFormats(device, /*also_f64=*/false);
    device.add_number_formats(v1::NUMBER_FORMAT_F16);
    device.add_features(v1::FEATURE_INDIRECT_LAUNCH);
  }

  std::unique_ptr<attached::AgentDevice> MakeDevice(Fd socket, v1::Device info) const override {
    return std::make_unique<MetalDevice>(std::move(socket), std::move(info));
  }
};

}  // namespace

std::unique_ptr<Driver> CreateDriver(Options& options) {
  return std::make_unique<MetalDriver>(options);
}

}  // namespace acceld::backend::metal

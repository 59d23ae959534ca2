#include "backends/pjrt/program.h"

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <numeric>
#include <vector>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "acceld/v1/device.pb.h"
#include "acceld/v1/program.pb.h"
#include "backends/host/device.h"
#include "backends/host/task_queue.h"
#include "backends/pjrt/xla.pb.h"
#include "base/api/errors.h"
#include "base/api/names.h"
#include "base/status_macros.h"

namespace acceld::backend::pjrt {
namespace {

struct Element {
  // XLA's PrimitiveType.
  int primitive;
  PJRT_Buffer_Type type;
  v1::NumberFormat format;
};

constexpr int kTuple = 13;
constexpr auto kElements = std::to_array<Element>({
    {1, PJRT_Buffer_Type_PRED, v1::NUMBER_FORMAT_BOOL},
    {2, PJRT_Buffer_Type_S8, v1::NUMBER_FORMAT_I8},
    {3, PJRT_Buffer_Type_S16, v1::NUMBER_FORMAT_I16},
    {4, PJRT_Buffer_Type_S32, v1::NUMBER_FORMAT_I32},
    {5, PJRT_Buffer_Type_S64, v1::NUMBER_FORMAT_I64},
    {6, PJRT_Buffer_Type_U8, v1::NUMBER_FORMAT_U8},
    {7, PJRT_Buffer_Type_U16, v1::NUMBER_FORMAT_U16},
    {8, PJRT_Buffer_Type_U32, v1::NUMBER_FORMAT_U32},
    {9, PJRT_Buffer_Type_U64, v1::NUMBER_FORMAT_U64},
    {10, PJRT_Buffer_Type_F16, v1::NUMBER_FORMAT_F16},
    {11, PJRT_Buffer_Type_F32, v1::NUMBER_FORMAT_F32},
    {12, PJRT_Buffer_Type_F64, v1::NUMBER_FORMAT_F64},
    {16, PJRT_Buffer_Type_BF16, v1::NUMBER_FORMAT_BF16},
});

absl::StatusOr<xla::Module> OptimizedModule(const Plugin& plugin, PJRT_Executable* executable) {
  // The first call tells the size.
  Padded<PJRT_Program> program;
  std::string bytes;
  for (int call = 0; call < 2; ++call) {
    RETURN_IF_ERROR(ACCELD_PJRT(plugin, Executable_OptimizedProgram, .executable = executable,
                                .program = &program)
                        .status());
    bytes.resize(program.code_size);
    program.code = bytes.data();
  }
  xla::ModuleWithConfig whole;
  const std::string_view format(program.format, program.format_size);
  if (format == "hlo_with_config"
          ? whole.ParseFromString(bytes)
          : format == "hlo" && whole.mutable_hlo_module()->ParseFromString(bytes)) {
    return whole.hlo_module();
  }
  return Unsupported("the plugin describes its programs as \"", format, "\", not as HLO");
}

class PjrtProgram final : public host::HostProgram {
 public:
  PjrtProgram(const Plugin& plugin, PJRT_Device* device, Memory& memory,
              PJRT_LoadedExecutable* loaded)
      : plugin_(plugin),
        device_(device),
        memory_(memory),
        loaded_(plugin.Own(loaded, plugin.api().PJRT_LoadedExecutable_Destroy)) {}

  absl::Status Describe() {
    ASSIGN_OR_RETURN(const auto got, ACCELD_PJRT(plugin_, LoadedExecutable_GetExecutable,
                                                 .loaded_executable = loaded_.get()));
    const auto executable = plugin_.Own(got.executable, plugin_.api().PJRT_Executable_Destroy);
    ASSIGN_OR_RETURN(const xla::Module module, OptimizedModule(plugin_, executable.get()));
    v1::Kernel& kernel = *mutable_description().add_kernels();
    kernel.set_name("main");
    kernel.set_whole_device(true);
    const auto& signature = module.host_program_shape();
    inputs_ = signature.parameters_size();
    for (const xla::Shape& shape : signature.parameters())
      RETURN_IF_ERROR(AddTensor(shape, kernel));
    if (signature.result().element_type() != kTuple)
      RETURN_IF_ERROR(AddTensor(signature.result(), kernel));
    for (const xla::Shape& shape : signature.result().tuple_shapes())
      RETURN_IF_ERROR(AddTensor(shape, kernel));
    // It may run at any time, so what it then takes is charged for as long as it is loaded.
    const auto needs =
        ACCELD_PJRT(plugin_, Executable_GetCompiledMemoryStats, .executable = executable.get());
    if (needs.ok())
      set_variable_bytes(needs->temp_size_in_bytes + needs->generated_code_size_in_bytes);
    return absl::OkStatus();
  }

  absl::StatusOr<host::Task> Prepare(const Dispatch& dispatch) const override {
    return [this, ranges = std::vector(dispatch.bindings.begin(), dispatch.bindings.end())] {
      const absl::Status status = Run(ranges);
      return status.ok() ? status : DeviceLost(status.message());
    };
  }

 private:
  absl::Status AddTensor(const xla::Shape& shape, v1::Kernel& kernel) {
    const bool is_input = types_.size() < inputs_;
    v1::Binding& binding = *kernel.add_bindings();
    binding.set_name(
        absl::StrCat(is_input ? "input " : "output ", types_.size() - (is_input ? 0 : inputs_)));
    const auto* element = std::ranges::find(kElements, shape.element_type(), &Element::primitive);
    if (element == kElements.end() || std::ranges::count(shape.is_dynamic_dimension(), true) > 0)
      return Unsupported(binding.name(), " is not an array of plain numbers with a fixed shape");
    ArrayType& type = types_.emplace_back(
        element->type, std::vector(shape.dimensions().begin(), shape.dimensions().end()));
    type.bytes = std::reduce(type.shape.begin(), type.shape.end(),
                             uint64_t{SizeOf(element->format)}, std::multiplies());
    binding.set_type(v1::Binding::TYPE_STORAGE);
    binding.set_binding(types_.size() - 1);
    binding.set_min_bytes(type.bytes);
    binding.set_read_only(is_input);
    binding.set_number_format(element->format);
    binding.set_element_format(element->format);
    binding.mutable_shape()->Assign(type.shape.begin(), type.shape.end());
    return absl::OkStatus();
  }

  absl::Status Run(const std::vector<Range>& ranges) const {
    std::vector<Array> inputs(inputs_);
    std::vector<PJRT_Buffer*> arrays(types_.size());
    for (size_t i = 0; i < inputs_; ++i) {
      ASSIGN_OR_RETURN(inputs[i], memory_.Read(ranges[i], types_[i]));
      arrays[i] = inputs[i].get();
    }
    // Otherwise the device would hold an output's old value beside its new one.
    for (size_t i = inputs_; i < types_.size(); ++i) {
      RETURN_IF_ERROR(memory_.Reach({ranges[i].buffer, ranges[i].offset, types_[i].bytes},
                                    Memory::Access::kOverwrite));
    }
    // A module may ask to reuse an input's memory, which the client still needs.
    std::vector<int64_t> kept(inputs_);
    std::iota(kept.begin(), kept.end(), 0);
    Padded<PJRT_ExecuteOptions> options({.non_donatable_input_indices = kept.data(),
                                         .num_non_donatable_input_indices = kept.size()});
    PJRT_Buffer* const* arguments = arrays.data();
    PJRT_Buffer** results = arrays.data() + inputs_;
    PJRT_Event* done = nullptr;
    RETURN_IF_ERROR(ACCELD_PJRT(plugin_, LoadedExecutable_Execute, .executable = loaded_.get(),
                                .options = &options, .argument_lists = &arguments, .num_devices = 1,
                                .num_args = inputs_, .output_lists = &results,
                                .device_complete_events = &done, .execute_device = device_)
                        .status());
    RETURN_IF_ERROR(plugin_.Await(done));
    for (size_t i = inputs_; i < types_.size(); ++i) {
      RETURN_IF_ERROR(memory_.Write(ranges[i], types_[i],
                                    plugin_.Own(arrays[i], plugin_.api().PJRT_Buffer_Destroy)));
    }
    return absl::OkStatus();
  }

  const Plugin plugin_;
  PJRT_Device* const device_;
  Memory& memory_;
  const std::shared_ptr<PJRT_LoadedExecutable> loaded_;
  // Of the inputs, and then of the outputs.
  std::vector<ArrayType> types_;
  size_t inputs_ = 0;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Program>> LoadModule(const Plugin& plugin, PJRT_Device* device,
                                                    Memory& memory, std::string_view name,
                                                    std::string code) {
  constexpr std::string_view kFormat = "mlir";
  const Padded<PJRT_Program> module({.code = code.data(),
                                     .code_size = code.size(),
                                     .format = kFormat.data(),
                                     .format_size = kFormat.size()});
  xla::CompileOptions wanted;
  wanted.set_compile_portable_executable(true);
  // Otherwise a maximum on the CPU may ignore a NaN, against StableHLO's rules.
  (*wanted.mutable_env_option_overrides())["xla_cpu_enable_fast_min_max"].set_bool_field(false);
  wanted.mutable_executable_build_options()->set_device_ordinal(-1);
  wanted.mutable_executable_build_options()->set_num_replicas(1);
  wanted.mutable_executable_build_options()->set_num_partitions(1);
  const std::string options = wanted.SerializeAsString();
  const auto compiled =
      ACCELD_PJRT(plugin, Client_Compile, .client = plugin.client(), .program = &module,
                  .compile_options = options.data(), .compile_options_size = options.size());
  if (!compiled.ok()) return CompileFailed(name, compiled.status().message());
  auto program = std::make_unique<PjrtProgram>(plugin, device, memory, compiled->executable);
  RETURN_IF_ERROR(WithContext(program->Describe(), name));
  return program;
}

}  // namespace acceld::backend::pjrt

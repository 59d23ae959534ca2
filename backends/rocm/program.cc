#include "backends/rocm/program.h"

#include <cstddef>
#include <utility>

#include "acceld/v1/device.pb.h"
#include "backends/cpp_kernels/kernel_symbols.h"
#include "backends/cpp_kernels/symbol_types.h"
#include "backends/cpp_kernels/typed_compile.h"
#include "backends/handle.h"
#include "backends/rocm/code_object.h"
#include "base/api/errors.h"
#include "base/status_macros.h"

namespace acceld::backend::rocm {

absl::StatusOr<std::unique_ptr<Program>> HipProgram::Load(const Context& context,
                                                          const v1::ProgramSource& source,
                                                          const Binary& given) {
  ASSIGN_OR_RETURN(const TypedBinary typed, source.format() == v1::KERNEL_FORMAT_HIP
                                                ? TypedBinary::Unpack(given)
                                                : TypedBinary{given});
  const Binary& binary = typed.binary;
  auto object = CodeObject::Read(binary.code, context.target);
  RETURN_IF_ERROR(WithContext(object.status(), source.name()));
  auto program = std::make_unique<HipProgram>(context, object->elf);
  hipModule_t module = nullptr;
  RETURN_IF_ERROR(context.Enter());
  RETURN_IF_ERROR(context.Check(context.hipModuleLoadData(&module, program->image_.data()),
                                "cannot load " + source.name()));
  program->module_ = Own(module, context.hipModuleUnload);
  for (v1::Kernel& kernel : *object->program.mutable_kernels()) {
    const std::string symbol = kernel.name();
    if (kernel.static_shared_bytes() > context.shared_bytes) {
      return InvalidArgument("kernel ", symbol, " has ", kernel.static_shared_bytes(),
                             " bytes of workgroup memory; the limit is ", context.shared_bytes);
    }
    RETURN_IF_ERROR(context.Check(
        context.hipModuleGetFunction(&program->functions_.emplace_back(), module, symbol.c_str()),
        "cannot find kernel " + symbol));
    ApplyTypes(typed.TypesOf(symbol), kernel);
    NameKernel(symbol, source, binary, kernel);
    kernel.set_max_dynamic_shared_bytes(context.shared_bytes - kernel.static_shared_bytes());
  }
  program->mutable_description() = std::move(object->program);
  program->set_variable_bytes(object->variable_bytes);
  return program;
}

absl::StatusOr<std::unique_ptr<Buffer>> HipProgram::FindSymbol(const std::string& name) const {
  RETURN_IF_ERROR(hip_.Enter());
  for (const std::string& symbol : {name, MangleVariable(name)}) {
    hipDeviceptr_t address = nullptr;
    size_t size = 0;
    if (hip_.hipModuleGetGlobal(&address, &size, module_.get(), symbol.c_str()) != hipSuccess)
      continue;
    return std::make_unique<SymbolBuffer>(
        Buffer::Properties{.size = size, .address = reinterpret_cast<uintptr_t>(address)});
  }
  return UnknownObject("there is no __device__ or __constant__ variable \"", name, "\"");
}

}  // namespace acceld::backend::rocm

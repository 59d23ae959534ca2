#include "backends/cuda/program.h"

#include <array>
#include <map>

#include "backends/cuda/image.h"
#include "base/errors.h"
#include "base/status_macros.h"

namespace acceld::backend::cuda {
namespace {

absl::StatusOr<CUmodule> LoadModule(const Context& context, std::string_view name,
                                    const std::string& image) {
  const Api& api = context.Enter();
  std::array<char, 8192> log{};
  std::array options = {CU_JIT_ERROR_LOG_BUFFER, CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES};
  // NOLINTNEXTLINE(performance-no-int-to-ptr): the API passes numbers in place of pointers.
  std::array<void*, 2> values = {log.data(), reinterpret_cast<void*>(log.size() - 1)};
  CUmodule module = nullptr;
  // c_str() supplies the NUL that ends PTX.
  const CUresult result =
      api.cuModuleLoadDataEx(&module, image.c_str(), options.size(), options.data(), values.data());
  switch (result) {
    case CUDA_SUCCESS:
      return module;
    case CUDA_ERROR_INVALID_PTX:
    case CUDA_ERROR_UNSUPPORTED_PTX_VERSION:
      return CompileFailed(name, absl::StrCat(log.data(), "\n", api.Explain(result)));
    case CUDA_ERROR_INVALID_IMAGE:
    case CUDA_ERROR_INVALID_SOURCE:
    case CUDA_ERROR_NO_BINARY_FOR_GPU:
    case CUDA_ERROR_SHARED_OBJECT_SYMBOL_NOT_FOUND:
      return InvalidArgument(
          "cannot load ", name, " on a device of compute capability ",
          api.Attribute(context.device, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR), ".",
          api.Attribute(context.device, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR), ": ",
          api.Explain(result), " ", log.data());
    default:
      return api.Failure(result, "cuModuleLoadDataEx");
  }
}

absl::Status Describe(const Context& context, CUfunction function, v1::Kernel& kernel) {
  const Api& api = *context.api;
  // Functions load lazily, and one that loads at its first launch waits there for the whole device.
  RETURN_IF_ERROR(api.Check(api.cuFuncLoad(function), "cuFuncLoad"));
  size_t offset = 0;
  size_t size = 0;
  // The driver gives no count: the first index past the end is an error.
  while (api.cuFuncGetParamInfo(function, kernel.parameters_size(), &offset, &size) ==
         CUDA_SUCCESS) {
    v1::Parameter& parameter = *kernel.add_parameters();
    parameter.set_offset(offset);
    parameter.set_size(size);
    kernel.set_parameter_bytes(offset + size);
  }
  int threads = 0;
  int static_shared = 0;
  api.cuFuncGetAttribute(&threads, CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK, function);
  api.cuFuncGetAttribute(&static_shared, CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES, function);
  const int dynamic_shared =
      api.Attribute(context.device, CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN) -
      static_shared;
  kernel.set_max_block_threads(threads);
  kernel.set_static_shared_bytes(static_shared);
  kernel.set_max_dynamic_shared_bytes(dynamic_shared);
  // Without this a launch may have only 48 KiB.
  return api.Check(api.cuFuncSetAttribute(function, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                                          dynamic_shared),
                   "cuFuncSetAttribute");
}

}  // namespace

absl::StatusOr<std::unique_ptr<Program>> CudaProgram::Load(const Context& context,
                                                           const v1::ProgramSource& source,
                                                           const Binary& binary) {
  RETURN_IF_ERROR(WithContext(CheckImage(source.format(), binary.code), source.name()));
  ASSIGN_OR_RETURN(CUmodule module, LoadModule(context, source.name(), binary.code));
  auto program = std::make_unique<CudaProgram>(context, module);
  RETURN_IF_ERROR(program->Reflect(source, binary));
  return program;
}

CudaProgram::~CudaProgram() { context_.Enter().cuModuleUnload(module_); }

absl::Status CudaProgram::Reflect(const v1::ProgramSource& source, const Binary& binary) {
  const Api& api = *context_.api;
  unsigned int count = 0;
  RETURN_IF_ERROR(
      api.Check(api.cuModuleGetFunctionCount(&count, module_), "cuModuleGetFunctionCount"));
  if (count == 0) return absl::OkStatus();
  std::vector<CUfunction> functions(count);
  RETURN_IF_ERROR(api.Check(api.cuModuleEnumerateFunctions(functions.data(), count, module_),
                            "cuModuleEnumerateFunctions"));
  // Sorted, because the driver promises no order.
  std::map<std::string, CUfunction> by_symbol;
  for (CUfunction function : functions) {
    const char* symbol = nullptr;
    RETURN_IF_ERROR(api.Check(api.cuFuncGetName(&symbol, function), "cuFuncGetName"));
    by_symbol.emplace(symbol, function);
  }
  for (const auto& [symbol, function] : by_symbol) {
    v1::Kernel& kernel = *mutable_description().add_kernels();
    const auto asked = std::ranges::find(binary.symbols, symbol) - binary.symbols.begin();
    const bool instantiated =
        asked < std::min<int64_t>(std::ssize(binary.symbols), source.instantiations_size());
    kernel.set_name(instantiated ? source.instantiations(static_cast<int>(asked))
                                 : SourceName(symbol));
    if (kernel.name() != symbol) kernel.set_symbol(symbol);
    RETURN_IF_ERROR(Describe(context_, function, kernel));
    functions_.push_back(function);
  }
  return absl::OkStatus();
}

}  // namespace acceld::backend::cuda

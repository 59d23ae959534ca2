#include "backends/opencl/program.h"

#include <algorithm>
#include <array>
#include <cstddef>
#include <functional>
#include <iterator>
#include <map>
#include <string>
#include <string_view>
#include <utility>

#include "absl/status/status.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "absl/strings/substitute.h"
#include "acceld/v1/device.pb.h"
#include "backends/handle.h"
#include "backends/kernel_support.h"
#include "backends/opencl/signature.h"
#include "backends/shaders/signature.h"
#include "backends/toolchain/built.h"
#include "backends/toolchain/header_folder.h"
#include "base/api/errors.h"
#include "base/api/names.h"
#include "base/status_macros.h"

namespace acceld::backend::opencl {
namespace {

// Returns the log.
absl::StatusOr<std::string> Build(const Context& context, cl_program program, std::string_view name,
                                  const std::string& options, const HeaderFolder& headers = {}) {
  const Api& api = context.api;
  const cl_int result =
      api.clBuildProgram(program, 1, &context.device, options.c_str(), nullptr, nullptr);
  std::string log = headers.Tidy(
      Ask<std::string>(api.clGetProgramBuildInfo, program, context.device, CL_PROGRAM_BUILD_LOG));
  absl::StrReplaceAll({{"<kernel>", name}}, &log);  // NVIDIA's driver ignores #line.
  if (result == CL_SUCCESS) return log;
  if (result == CL_OUT_OF_HOST_MEMORY) return Check(result, "clBuildProgram");
  if (result == CL_INVALID_BUILD_OPTIONS)
    log = absl::StrCat("error: bad options: ", options, "\n", log);
  return CompileFailed(name, log.empty() ? absl::StrCat("OpenCL error ", result) : log);
}

absl::StatusOr<Owned<cl_kernel>> CreateKernel(const Api& api, cl_program program,
                                              const std::string& name) {
  cl_int result = CL_SUCCESS;
  auto kernel = Own(api.clCreateKernel(program, name.c_str(), &result), api.clReleaseKernel);
  RETURN_IF_ERROR(Check(result, "clCreateKernel of " + name));
  return kernel;
}

// Macros go here and not among the options, where a driver would split a value at its spaces.
std::string TextOf(const v1::ProgramSource& source) {
  std::string text;
  for (const auto& [name, value] : source.defines())
    absl::StrAppend(&text, "#define ", name, " ", value, "\n");
  return text + NumberedCode(source);
}

absl::StatusOr<Owned<cl_program>> CreateProgram(const Context& context,
                                                const v1::ProgramSource& source) {
  const Api& api = context.api;
  cl_int result = CL_SUCCESS;
  cl_program program = nullptr;
  if (source.format() == v1::KERNEL_FORMAT_OPENCL) {
    const std::string text = TextOf(source);
    const char* start = text.data();
    const size_t size = text.size();
    program = api.clCreateProgramWithSource(context.handle.get(), 1, &start, &size, &result);
  } else {
    program = api.clCreateProgramWithIL(context.handle.get(), source.code().data(),
                                        source.code().size(), &result);
  }
  if (result == CL_SUCCESS) return Own(program, api.clReleaseProgram);
  return CompileFailed(source.name(),
                       absl::StrCat("the driver refuses it, with error ", result, ". It takes ",
                                    context.Info<std::string>(CL_DEVICE_IL_VERSION)));
}

// A macro for the format of a number or a vector, and 0 for any other type. Plain `char` is for
// bytes of any kind.
std::string FormatMacro() {
  std::string text =
      "\n#undef int\n#undef float\n#undef double\n#undef half\n"
      "#define ACCELD_IS __builtin_types_compatible_p\n";
  std::string sum = "0";
  for (const auto& [name, format] : shaders::NumberTypes()) {
    std::string test = name == "char" ? "0" : absl::StrCat("ACCELD_IS(T, ", name, ")");
    for (const int length : {2, 3, 4, 8, 16})
      absl::StrAppend(&test, " || ACCELD_IS(T, ", name, length, ")");
    const std::string bits = absl::StrCat(8 * SizeOf(format));
    const bool optional = format == v1::NUMBER_FORMAT_F16 || format == v1::NUMBER_FORMAT_F64;
    absl::SubstituteAndAppend(
        &text,
        "#if $0\n$1#define ACCELD_$2(T) ($3)\n"
        "#else\n#define ACCELD_$2(T) 0\n#endif\n",
        optional ? "defined cl_khr_fp" + bits : "1",
        optional ? "#pragma OPENCL EXTENSION cl_khr_fp" + bits + " : enable\n" : "", name, test);
    absl::StrAppend(&sum, " + ", format, " * ACCELD_", name, "(T)");
  }
  return absl::StrCat(text, "#define ACCELD_FORMAT(T) (", sum, ")\n");
}

using Types = std::map<std::string, TypeFacts, std::less<>>;

// No call tells of a typedef or a struct. So the source is built again with more kernels, each of
// which fixes its workgroup size at one digit of an answer. Only compilers made from Clang can tell
// a format.
absl::Status InspectTypes(const Context& context, v1::ProgramSource source,
                          const std::string& options, bool with_formats, Types& types) {
  constexpr uint32_t kBase = 64;
  constexpr std::array<uint32_t, 3> kPlaces = {1, kBase, kBase * kBase};
  if (with_formats) *source.mutable_code() += FormatMacro();
  int count = 0;
  // NVIDIA's compiler fails on such a kernel if it is empty.
  const auto ask = [&](const std::string& digit) {
    absl::StrAppend(source.mutable_code(), "\n__attribute__((reqd_work_group_size(", digit,
                    " + 1, 1, 1))) kernel void acceld_digit_", count++,
                    "(global int* acceld_out) { *acceld_out = 0; }");
  };
  for (const auto& [type, facts] : types) {
    for (const uint32_t place : kPlaces)
      ask(absl::StrCat("sizeof(", type, ") / ", place, " % ", kBase));
    ask(with_formats ? absl::StrCat("ACCELD_FORMAT(", type, ")") : "0");
  }
  ASSIGN_OR_RETURN(const auto program, CreateProgram(context, source));
  RETURN_IF_ERROR(
      Build(context, program.get(), source.name(), options + " -cl-opt-disable -w").status());
  std::vector<uint32_t> digits;
  for (int i = 0; i < count; ++i) {
    ASSIGN_OR_RETURN(const auto kernel,
                     CreateKernel(context.api, program.get(), absl::StrCat("acceld_digit_", i)));
    digits.push_back(FixedBlock(context, kernel.get())[0] - 1);
  }
  for (size_t i = 0; auto& [type, facts] : types) {
    for (const uint32_t place : kPlaces) facts.size += digits[i++] * place;
    facts.format = static_cast<v1::NumberFormat>(digits[i++]);
  }
  return absl::OkStatus();
}

absl::StatusOr<v1::Program> DescribeKernels(const Context& context, cl_program program,
                                            Inspect inspect) {
  v1::Program layout;
  const auto names =
      Ask<std::string>(context.api.clGetProgramInfo, program, CL_PROGRAM_KERNEL_NAMES);
  for (const std::string_view name : absl::StrSplit(names, ';', absl::SkipEmpty()))
    layout.add_kernels()->set_name(name);
  RETURN_IF_ERROR(PrepareKernels(layout, [&](int, v1::Kernel& described) {
    ASSIGN_OR_RETURN(const auto kernel, CreateKernel(context.api, program, described.name()));
    return WithContext(DescribeSignature(context, kernel.get(), inspect, described),
                       "kernel " + described.name());
  }));
  return layout;
}

absl::StatusOr<v1::Program> ReflectSource(const Context& context, cl_program program,
                                          const v1::ProgramSource& source,
                                          const std::string& options) {
  // The first pass collects the types, so that one more build inspects them all.
  Types types;
  auto layout = DescribeKernels(context, program,
                                [&](std::string_view type) { return types[std::string(type)]; });
  if (!layout.ok() || types.empty()) return layout;
  const bool answered = InspectTypes(context, source, options, /*with_formats=*/true, types).ok();
  std::map<std::string, absl::Status, std::less<>> outcomes;
  return DescribeKernels(context, program, [&](std::string_view type) -> absl::StatusOr<TypeFacts> {
    TypeFacts& facts = types[std::string(type)];
    if (answered) return facts;
    // One type that has no name or no size must not keep the others from being measured.
    const auto [outcome, is_new] = outcomes.try_emplace(std::string(type));
    if (is_new) {
      Types alone = {{std::string(type), {}}};
      outcome->second = InspectTypes(context, source, options, /*with_formats=*/false, alone);
      facts = alone.begin()->second;
    }
    if (outcome->second.ok()) return facts;
    return Unsupported("the size of ", type, " cannot be found; give it a typedef (",
                       outcome->second.message(), ")");
  });
}

absl::StatusOr<std::string> BinaryOf(const Api& api, cl_program program) {
  std::string code(Ask<size_t>(api.clGetProgramInfo, program, CL_PROGRAM_BINARY_SIZES), '\0');
  char* start = code.data();
  RETURN_IF_ERROR(Check(api.clGetProgramInfo(program, CL_PROGRAM_BINARIES, sizeof(start),
                                             static_cast<void*>(&start), nullptr),
                        "clGetProgramInfo"));
  return code;
}

void DescribeNeeds(const Context& context, cl_kernel handle, v1::Kernel& kernel) {
  const auto ask = [&](cl_kernel_work_group_info name) {
    return Ask<uint64_t>(context.api.clGetKernelWorkGroupInfo, handle, context.device, name);
  };
  const auto shared = context.Info<cl_ulong>(CL_DEVICE_LOCAL_MEM_SIZE);
  kernel.set_max_block_threads(ask(CL_KERNEL_WORK_GROUP_SIZE));
  kernel.set_local_bytes(ask(CL_KERNEL_PRIVATE_MEM_SIZE));
  kernel.set_static_shared_bytes(std::min<uint64_t>(ask(CL_KERNEL_LOCAL_MEM_SIZE), UINT32_MAX));
  kernel.set_max_dynamic_shared_bytes(shared -
                                      std::min<uint64_t>(shared, kernel.static_shared_bytes()));
}

// `reported_bytes` is the driver's figure for them.
bool HasVariables(const v1::ProgramSource& source, std::string_view code, uint64_t reported_bytes) {
  if (source.format() != v1::KERNEL_FORMAT_OPENCL)
    return shaders::HasProgramScopeVariables(source.code());
  if (reported_bytes > 0) return true;
  // NVIDIA's driver takes them for OpenCL C 2.0 without claiming to. Its binary is PTX.
  const std::vector<std::string_view> lines = absl::StrSplit(code, '\n');
  return std::ranges::any_of(lines, [](std::string_view line) {
    return (line.starts_with(".global ") || line.starts_with(".visible .global ")) &&
           !absl::StrContains(line, '$') && !absl::StrContains(line, "__cudart_");
  });
}

}  // namespace

absl::StatusOr<Binary> BuildProgram(const Context& context, const v1::ProgramSource& given) {
  v1::ProgramSource source = given;
  Built built;
  std::vector<std::string> options(source.options().begin(), source.options().end());
  ASSIGN_OR_RETURN(HeaderFolder headers, HeaderFolder::Create(source));
  // A driver would seek "../a.h" above its own temporary file first.
  if (headers.base() != headers.root()) {
    ASSIGN_OR_RETURN(*source.mutable_code(), headers.Enclose(NumberedCode(given), ".cl"));
  }
  const bool is_text = source.format() == v1::KERNEL_FORMAT_OPENCL;
  if (is_text) {
    options.emplace_back("-cl-kernel-arg-info");
    std::ranges::copy(headers.Options(), std::back_inserter(options));
  } else {
    ASSIGN_OR_RETURN(built.layout, shaders::ReflectKernels(source.name(), source.code(),
                                                           shaders::Buffers::kAsBindings));
  }
  const std::string flags = absl::StrJoin(options, " ");
  ASSIGN_OR_RETURN(const auto program, CreateProgram(context, source));
  ASSIGN_OR_RETURN(std::string log, Build(context, program.get(), source.name(), flags, headers));
  // A driver tells of arguments only for a program that it has made from source.
  if (is_text) {
    ASSIGN_OR_RETURN(built.layout, ReflectSource(context, program.get(), source, flags));
  }
  if (built.layout.kernels().empty()) return InvalidArgument(source.name(), " has no kernels");
  ASSIGN_OR_RETURN(built.code, BinaryOf(context.api, program.get()));
  return Binary{.code = built.Pack(), .log = std::move(log)};
}

absl::StatusOr<std::unique_ptr<Program>> ClProgram::Load(const Context& context,
                                                         const v1::ProgramSource& source,
                                                         const Binary& binary) {
  const Api& api = context.api;
  ASSIGN_OR_RETURN(Built built, Built::Unpack(binary.code));
  const auto* start = reinterpret_cast<const unsigned char*>(built.code.data());
  const size_t size = built.code.size();
  cl_int result = CL_SUCCESS;
  const auto handle = Own(api.clCreateProgramWithBinary(context.handle.get(), 1, &context.device,
                                                        &size, &start, nullptr, &result),
                          api.clReleaseProgram);
  RETURN_IF_ERROR(Check(result, "clCreateProgramWithBinary"));
  RETURN_IF_ERROR(Build(context, handle.get(), source.name(), "").status());

  auto program = std::make_unique<ClProgram>();
  const auto shared = context.Info<cl_ulong>(CL_DEVICE_LOCAL_MEM_SIZE);
  program->kernels_.resize(built.layout.kernels_size());
  RETURN_IF_ERROR(PrepareKernels(built.layout, [&](int index, v1::Kernel& kernel) {
    ASSIGN_OR_RETURN(program->kernels_[index], CreateKernel(api, handle.get(), kernel.name()));
    DescribeNeeds(context, program->kernel(index), kernel);
    if (kernel.static_shared_bytes() <= shared) return absl::OkStatus();
    return InvalidArgument("kernel ", kernel.name(), " has ", kernel.static_shared_bytes(),
                           " bytes of workgroup memory; the limit is ", shared);
  }));
  program->mutable_description() = std::move(built.layout);
  program->set_variable_bytes(Ask<size_t>(api.clGetProgramBuildInfo, handle.get(), context.device,
                                          CL_PROGRAM_BUILD_GLOBAL_VARIABLE_TOTAL_SIZE));
  if (HasVariables(source, built.code, program->variable_bytes()))
    program->mutable_state().obstacle = shaders::kHasProgramScopeVariables;
  return program;
}

}  // namespace acceld::backend::opencl

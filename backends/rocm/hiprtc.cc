#include "backends/rocm/hiprtc.h"

#include <algorithm>
#include <cstddef>
#include <string>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "absl/status/status.h"
#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "backends/rocm/code_object.h"
#include "backends/runtime_library.h"
#include "backends/toolchain/header_folder.h"
#include "base/api/errors.h"
#include "base/status_macros.h"

namespace acceld::backend::rocm {
namespace {

// What a call for the size and another for the bytes give.
std::string Fetch(hiprtcProgram program, hiprtcResult (*measure)(hiprtcProgram, size_t*),
                  hiprtcResult (*copy)(hiprtcProgram, char*)) {
  size_t size = 0;
  if (measure(program, &size) != HIPRTC_SUCCESS || size == 0) return "";
  std::string bytes(size, '\0');
  return copy(program, bytes.data()) == HIPRTC_SUCCESS ? bytes : "";
}

}  // namespace

absl::StatusOr<Hiprtc> Hiprtc::Load() {
#ifdef __SANITIZE_ADDRESS__
  // ASan's dlopen hides the folder in which hiprtc would find this.
  OpenRuntime({"libamd_comgr.so.2"}, "").IgnoreError();
#endif
  ASSIGN_OR_RETURN(const DynamicLibrary library,
                   OpenRuntime({"libhiprtc.so.7", "libhiprtc.so.6", "libhiprtc.so.5",
                                "/opt/rocm/lib/libhiprtc.so"},
                               "install ROCm's hiprtc"));
  Hiprtc api;
  absl::Status bound;
  ACCELD_HIPRTC_FUNCTIONS(ACCELD_BIND)
  RETURN_IF_ERROR(bound);
  return api;
}

absl::StatusOr<TypedBinary> Hiprtc::Compile(const v1::ProgramSource& source,
                                            std::string_view target) const {
  const auto run = [&](const v1::ProgramSource& asked) { return Run(asked, target); };
  const auto compile = [&](const v1::ProgramSource& asked) -> absl::StatusOr<TypedBinary> {
    TypedBinary typed;
    ASSIGN_OR_RETURN(typed.binary, run(asked));
    // What is wrong with it is reported when it is loaded.
    if (const auto object = CodeObject::Read(typed.binary.code, ProcessorOf(target)); object.ok()) {
      for (const v1::Kernel& kernel : object->program.kernels()) typed.types[kernel.name()];
    }
    return typed;
  };
  // hiprtc links what it is asked to name, so that must be defined.
  return CompileWithTypes({"template <class> __device__ char acceld_answer;", compile, run},
                          source);
}

absl::StatusOr<Binary> Hiprtc::Run(const v1::ProgramSource& source, std::string_view target) const {
  ASSIGN_OR_RETURN(const HeaderFolder headers, HeaderFolder::Create(source));
  // hiprtc makes a file of the name that it is given, so the source's own is only for messages.
  const std::string text = absl::StrCat("#line 1 \"", absl::CEscape(source.name()), "\"\n",
                                        absl::StripPrefix(source.code(), "\xEF\xBB\xBF"), "\n");
  if (source.code().find('\0') != std::string::npos)
    return CompileFailed(source.name(), "error: it is not text");
  // It declares all that this header would, and does not have it.
  const char* stand_in = "#pragma once\n";
  const char* stand_in_name = "hip/hip_runtime.h";
  hiprtcProgram program = nullptr;
  hiprtcResult result =
      hiprtcCreateProgram(&program, text.c_str(), "kernel.hip", 1, &stand_in, &stand_in_name);
  if (result != HIPRTC_SUCCESS) return Internal("hiprtc: ", hiprtcGetErrorString(result));
  const absl::Cleanup destroy = [&] { hiprtcDestroyProgram(&program); };

  std::vector<std::string> options = headers.Options();
  options.push_back(absl::StrCat("--gpu-architecture=", target));
  for (const auto& [name, value] : source.defines())
    options.push_back(absl::StrCat("-D", name, "=", value));
  std::vector<const char*> argv(options.size());
  std::ranges::transform(options, argv.begin(), &std::string::c_str);
  for (const std::string& option : source.options()) argv.push_back(option.c_str());
  for (const std::string& name : source.instantiations())
    hiprtcAddNameExpression(program, name.c_str());

  result = hiprtcCompileProgram(program, static_cast<int>(argv.size()), argv.data());
  const std::string log = Fetch(program, hiprtcGetProgramLogSize, hiprtcGetProgramLog);
  Binary binary{.log = headers.Tidy(log.substr(0, log.find('\0')))};
  if (result != HIPRTC_SUCCESS)
    return CompileFailed(source.name(),
                         binary.log.empty() ? hiprtcGetErrorString(result) : binary.log);
  binary.code = Fetch(program, hiprtcGetCodeSize, hiprtcGetCode);
  for (const std::string& name : source.instantiations()) {
    const char* symbol = "";
    hiprtcGetLoweredName(program, name.c_str(), &symbol);
    binary.symbols.emplace_back(symbol);
  }
  return binary;
}

}  // namespace acceld::backend::rocm

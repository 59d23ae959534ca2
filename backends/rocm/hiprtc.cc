#include "backends/rocm/hiprtc.h"

#include <algorithm>
#include <cstddef>
#include <string>
#include <vector>

#include "absl/base/no_destructor.h"
#include "absl/cleanup/cleanup.h"
#include "absl/status/status.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "backends/rocm/code_object.h"
#include "backends/rocm/library_text.h"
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

Headers HiprtcHeaders() {
  Headers headers = StandardHeaders();
  for (const char* name : {"assert.h", "cassert"})
    headers[name] = "#ifndef assert\n#define assert(x) __hip_assert(x)\n#endif\n";
  headers["standard-library.h"] = kHipStandardLibrary;
  for (const char* name : {"algorithm", "limits", "type_traits", "utility"})
    headers[name] = "#include <standard-library.h>\n";
  // It has these built in, but not as files.
  for (const char* name : {"hip_runtime", "hip_runtime_api", "hip_fp16", "hip_bfloat16"})
    headers[absl::StrCat("hip/", name, ".h")];
  return headers;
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
                                            std::string_view target,
                                            std::string_view prelude) const {
  static const absl::NoDestructor<Headers> substitutes(HiprtcHeaders());
  // hiprtc writes each to a file, which is wasted on a source that includes nothing else.
  const Headers fewest = {{"hip/hip_runtime.h", ""}};
  const bool includes =
      !prelude.empty() || !source.options().empty() || absl::StrContains(source.code(), "include");
  const auto run = [&](const v1::ProgramSource& asked) {
    auto binary = Run(asked, target, prelude, includes ? *substitutes : fewest);
    if (binary.ok() || !absl::StrContains(DetailOf(binary.status()).log(), "std")) return binary;
    // From ROCm 7 on, hiprtc can read the host's standard library, which has more than ours.
    auto with_hosts = Run(asked, target, "", fewest);
    return with_hosts.ok() ? with_hosts : binary;
  };
  const auto compile = [&](const v1::ProgramSource& asked) -> absl::StatusOr<TypedBinary> {
    TypedBinary typed;
    ASSIGN_OR_RETURN(typed.binary, run(asked));
    // What is wrong with it is reported when it is loaded.
    if (const auto object = CodeObject::Read(typed.binary.code, target); object.ok()) {
      for (const v1::Kernel& kernel : object->program.kernels()) typed.types[kernel.name()];
    }
    return typed;
  };
  // hiprtc links what it is asked to name, so that must be defined.
  return CompileWithTypes({"template <class> __device__ char acceld_answer;", compile, run},
                          source);
}

absl::StatusOr<Binary> Hiprtc::Run(const v1::ProgramSource& source, std::string_view target,
                                   std::string_view prelude, const Headers& substitutes) const {
  ASSIGN_OR_RETURN(HeaderFolder headers, HeaderFolder::Create(source));
  // hiprtc makes a file of the name that it is given, so the source's own is only for messages.
  ASSIGN_OR_RETURN(const std::string code, headers.Enclose(NumberedCode(source), ".hip"));
  const std::string text = absl::StrCat(prelude, code);
  std::vector<const char*> names;
  std::vector<const char*> texts;
  for (const auto& [name, contents] : substitutes) {
    if (source.headers().contains(name)) continue;
    names.push_back(name.c_str());
    texts.push_back(contents.empty() ? "\n" : contents.c_str());
  }
  hiprtcProgram program = nullptr;
  hiprtcResult result =
      hiprtcCreateProgram(&program, text.c_str(), "kernel.hip", static_cast<int>(names.size()),
                          texts.data(), names.data());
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
  absl::StrReplaceAll({{"__standard_", ""}}, &binary.log);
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

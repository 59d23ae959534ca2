#include "backends/cuda/nvrtc.h"

#include <nvrtc.h>

#include <algorithm>
#include <filesystem>
#include <map>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_join.h"
#include "backends/cuda/standard_headers.h"
#include "backends/cuda/toolkit.h"
#include "backends/header_folder.h"
#include "base/errors.h"
#include "base/status_macros.h"

namespace acceld::backend::cuda {
namespace {

#define ACCELD_NVRTC_FUNCTIONS(X) \
  X(nvrtcAddNameExpression)       \
  X(nvrtcCompileProgram)          \
  X(nvrtcCreateProgram)           \
  X(nvrtcDestroyProgram)          \
  X(nvrtcGetCUBIN)                \
  X(nvrtcGetCUBINSize)            \
  X(nvrtcGetErrorString)          \
  X(nvrtcGetLoweredName)          \
  X(nvrtcGetProgramLog)           \
  X(nvrtcGetProgramLogSize)       \
  X(nvrtcVersion)

// The toolkit's headers, which lie beside the folder that holds its NVRTC.
std::vector<std::string> IncludeOptions(const void* symbol_in_nvrtc) {
  Dl_info info{};
  std::error_code error;
  if (dladdr(symbol_in_nvrtc, &info) == 0) return {};
  const auto folder =
      std::filesystem::canonical(info.dli_fname, error).parent_path().parent_path() / "include";
  if (!std::filesystem::exists(folder / "cuda_fp16.h", error)) return {};
  return {"-I" + folder.string(), "-I" + (folder / "cccl").string()};
}

bool NamesArchitecture(std::string_view option) {
  return option.starts_with("-arch") || option.starts_with("--gpu-architecture");
}

}  // namespace

struct Nvrtc::Library {
  std::string Log(nvrtcProgram program) const {
    size_t size = 0;
    if (nvrtcGetProgramLogSize(program, &size) != NVRTC_SUCCESS || size == 0) return "";
    std::string log(size, '\0');
    nvrtcGetProgramLog(program, log.data());
    log.pop_back();
    return log;
  }

  ACCELD_NVRTC_FUNCTIONS(ACCELD_DECLARE)
  std::vector<std::string> include_options;
};

absl::StatusOr<Nvrtc> Nvrtc::Load(int driver_major) {
  ASSIGN_OR_RETURN(const DynamicLibrary file, OpenToolkitLibrary("nvrtc", driver_major));
  auto library = std::make_shared<Library>();
  absl::Status bound;
#define ACCELD_BIND_MEMBER(name) bound.Update(file.Bind(ACCELD_SYMBOL(name), library->name));
  ACCELD_NVRTC_FUNCTIONS(ACCELD_BIND_MEMBER)
#undef ACCELD_BIND_MEMBER
  RETURN_IF_ERROR(bound);
  library->include_options = IncludeOptions(reinterpret_cast<const void*>(library->nvrtcVersion));
  return Nvrtc(std::move(library));
}

std::string Nvrtc::Identity() const {
  int major = 0;
  int minor = 0;
  library_->nvrtcVersion(&major, &minor);
  return absl::StrCat("nvrtc ", major, ".", minor, absl::StrJoin(library_->include_options, ""));
}

absl::StatusOr<Binary> Nvrtc::Compile(const v1::ProgramSource& source,
                                      std::string_view architecture) const {
  const Library& nvrtc = *library_;
  // NVRTC would not find one header beside another, if it had them in memory.
  ASSIGN_OR_RETURN(const HeaderFolder headers, HeaderFolder::Create(source));
  const std::map<std::string, std::string> standard = StandardHeaders();
  std::vector<const char*> names;
  std::vector<const char*> texts;
  for (const auto& [name, contents] : standard) {
    if (source.headers().contains(name)) continue;
    names.push_back(name.c_str());
    texts.push_back(contents.c_str());
  }
  nvrtcProgram program = nullptr;
  nvrtcResult result =
      nvrtc.nvrtcCreateProgram(&program, source.code().c_str(), source.name().c_str(),
                               static_cast<int>(names.size()), texts.data(), names.data());
  if (result != NVRTC_SUCCESS) return Internal("NVRTC: ", nvrtc.nvrtcGetErrorString(result));
  const absl::Cleanup destroy = [&] { nvrtc.nvrtcDestroyProgram(&program); };
  for (const std::string& name : source.instantiations()) {
    nvrtc.nvrtcAddNameExpression(program, name.c_str());
  }

  std::vector<std::string> options(source.options().begin(), source.options().end());
  // Otherwise every header that declares a function of the host, as cuda.h does, is an error.
  options.emplace_back("--device-as-default-execution-space");
  if (std::ranges::none_of(options, NamesArchitecture)) {
    options.push_back(absl::StrCat("--gpu-architecture=", architecture));
  }
  for (const auto& [name, value] : source.defines()) {
    options.push_back(absl::StrCat("-D", name, "=", value));
  }
  std::ranges::copy(headers.Options(), std::back_inserter(options));
  options.insert(options.end(), nvrtc.include_options.begin(), nvrtc.include_options.end());
  std::vector<const char*> pointers(options.size());
  std::ranges::transform(options, pointers.begin(), &std::string::c_str);

  result = nvrtc.nvrtcCompileProgram(program, static_cast<int>(pointers.size()), pointers.data());
  Binary binary{.log = headers.Tidy(nvrtc.Log(program))};
  if (result != NVRTC_SUCCESS) {
    return CompileFailed(source.name(),
                         binary.log.empty() ? nvrtc.nvrtcGetErrorString(result) : binary.log);
  }
  size_t size = 0;
  if (nvrtc.nvrtcGetCUBINSize(program, &size) != NVRTC_SUCCESS || size == 0) {
    return InvalidArgument("the options for ", source.name(),
                           " produce no machine code; name a real architecture, such as ",
                           architecture);
  }
  binary.code.resize(size);
  nvrtc.nvrtcGetCUBIN(program, binary.code.data());
  for (const std::string& name : source.instantiations()) {
    const char* symbol = "";
    nvrtc.nvrtcGetLoweredName(program, name.c_str(), &symbol);
    binary.symbols.emplace_back(symbol);
  }
  return binary;
}

}  // namespace acceld::backend::cuda

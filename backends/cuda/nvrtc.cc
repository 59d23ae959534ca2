#include "backends/cuda/nvrtc.h"

#include <dlfcn.h>
#include <nvrtc.h>

#include <algorithm>
#include <cstddef>
#include <filesystem>
#include <iterator>
#include <map>
#include <system_error>

#include "absl/cleanup/cleanup.h"
#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "backends/backend.h"
#include "backends/cuda/ptx.h"
#include "backends/cuda/standard_headers.h"
#include "backends/cuda/toolkit.h"
#include "backends/toolchain/header_folder.h"
#include "base/api/errors.h"
#include "base/os/dynamic_library.h"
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
  X(nvrtcGetPTX)                  \
  X(nvrtcGetPTXSize)              \
  X(nvrtcGetProgramLog)           \
  X(nvrtcGetProgramLogSize)       \
  X(nvrtcVersion)

// The toolkit's headers, which lie beside the folder that holds its NVRTC.
std::vector<std::string> ToolkitFolders(const void* symbol_in_nvrtc) {
  Dl_info info{};
  std::error_code error;
  if (dladdr(symbol_in_nvrtc, &info) == 0) return {};
  const auto folder =
      std::filesystem::canonical(info.dli_fname, error).parent_path().parent_path() / "include";
  if (!std::filesystem::exists(folder / "cuda_fp16.h", error)) return {};
  return {folder, folder / "cccl"};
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

  std::pair<int, int> Version() const {
    std::pair<int, int> version;
    nvrtcVersion(&version.first, &version.second);
    return version;
  }

  // The code is empty for a virtual architecture.
  absl::StatusOr<Binary> Run(const v1::ProgramSource& source, std::string_view architecture,
                             std::string& ptx) const;

  ACCELD_NVRTC_FUNCTIONS(ACCELD_DECLARE)
  std::vector<std::string> include_folders;
};

absl::StatusOr<Nvrtc> Nvrtc::Load(int driver_major) {
  ASSIGN_OR_RETURN(const DynamicLibrary file, OpenToolkitLibrary("nvrtc", driver_major));
  auto library = std::make_shared<Library>();
  absl::Status bound;
#define ACCELD_BIND_MEMBER(name) bound.Update(file.Bind(ACCELD_SYMBOL(name), library->name));
  ACCELD_NVRTC_FUNCTIONS(ACCELD_BIND_MEMBER)
#undef ACCELD_BIND_MEMBER
  RETURN_IF_ERROR(bound);
  library->include_folders = ToolkitFolders(reinterpret_cast<const void*>(library->nvrtcVersion));
  return Nvrtc(std::move(library));
}

std::string Nvrtc::Identity() const {
  const auto [major, minor] = library_->Version();
  return absl::StrCat("nvrtc ", major, ".", minor, absl::StrJoin(library_->include_folders, ""));
}

const std::vector<std::string>& Nvrtc::include_folders() const { return library_->include_folders; }

absl::StatusOr<Binary> Nvrtc::Library::Run(const v1::ProgramSource& source,
                                           std::string_view architecture, std::string& ptx) const {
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
      nvrtcCreateProgram(&program, source.code().c_str(), source.name().c_str(),
                         static_cast<int>(names.size()), texts.data(), names.data());
  if (result != NVRTC_SUCCESS) return Internal("NVRTC: ", nvrtcGetErrorString(result));
  const absl::Cleanup destroy = [&] { nvrtcDestroyProgram(&program); };
  for (const std::string& name : source.instantiations()) {
    nvrtcAddNameExpression(program, name.c_str());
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
  for (const std::string& folder : include_folders) options.push_back("-I" + folder);
  std::vector<const char*> pointers(options.size());
  std::ranges::transform(options, pointers.begin(), &std::string::c_str);

  result = nvrtcCompileProgram(program, static_cast<int>(pointers.size()), pointers.data());
  Binary binary{.log = headers.Tidy(Log(program))};
  if (result != NVRTC_SUCCESS) {
    return CompileFailed(source.name(),
                         binary.log.empty() ? nvrtcGetErrorString(result) : binary.log);
  }
  size_t size = 0;
  if (nvrtcGetCUBINSize(program, &size) == NVRTC_SUCCESS && size > 0) {
    binary.code.resize(size);
    nvrtcGetCUBIN(program, binary.code.data());
  }
  if (nvrtcGetPTXSize(program, &size) == NVRTC_SUCCESS && size > 0) {
    ptx.resize(size);
    nvrtcGetPTX(program, ptx.data());
  }
  for (const std::string& name : source.instantiations()) {
    const char* symbol = "";
    nvrtcGetLoweredName(program, name.c_str(), &symbol);
    binary.symbols.emplace_back(symbol);
  }
  return binary;
}

absl::StatusOr<TypedBinary> Nvrtc::Compile(const v1::ProgramSource& source,
                                           std::string_view architecture) const {
  std::map<std::string, std::vector<PtxParameter>> kernels;
  const auto compile = [&](const v1::ProgramSource& asked) -> absl::StatusOr<TypedBinary> {
    std::string ptx;
    TypedBinary typed;
    ASSIGN_OR_RETURN(typed.binary, library_->Run(asked, architecture, ptx));
    if (typed.binary.code.empty()) {
      return InvalidArgument("the options for ", source.name(),
                             " produce no machine code; name a real architecture, such as ",
                             architecture);
    }
    kernels = ReadPtx(ptx);
    for (const auto& [symbol, parameters] : kernels) typed.types[symbol];
    return typed;
  };
  const auto mangle = [&](v1::ProgramSource asked) {
    // A virtual architecture leaves out the assembler, and the option most of the optimiser.
    for (std::string& option : *asked.mutable_options()) {
      if (NamesArchitecture(option)) absl::StrReplaceAll({{"sm_", "compute_"}}, &option);
    }
    if (library_->Version() >= std::pair(12, 9)) asked.add_options("--Ofast-compile=max");
    std::string unused;
    return library_->Run(asked, absl::StrReplaceAll(architecture, {{"sm_", "compute_"}}), unused);
  };
  // A kernel that is never defined leaves the cubin as it would be without the type queries.
  const CppCompiler compiler{"template <class> __global__ void acceld_answer();", compile, mangle};
  // NVRTC reads up to the first NUL, and the type queries must come before that.
  v1::ProgramSource text = source;
  text.set_code(source.code().c_str());
  ASSIGN_OR_RETURN(TypedBinary typed, CompileWithTypes(compiler, text));
  for (const auto& [symbol, parameters] : kernels) AddFromPtx(parameters, typed.types[symbol]);
  return typed;
}

}  // namespace acceld::backend::cuda

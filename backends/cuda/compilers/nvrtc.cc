#include "backends/cuda/compilers/nvrtc.h"

#include <dlfcn.h>
#include <nvrtc.h>

#include <algorithm>
#include <cstddef>
#include <filesystem>
#include <iterator>
#include <system_error>

#include "absl/cleanup/cleanup.h"
#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "backends/backend.h"
#include "backends/cpp_kernels/file_stamps.h"
#include "backends/cpp_kernels/standard_headers.h"
#include "backends/cuda/compilers/installations.h"
#include "backends/cuda/compilers/ptx_types.h"
#include "backends/cuda/compilers/substitutes.h"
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
  X(nvrtcGetNumSupportedArchs)    \
  X(nvrtcGetPTX)                  \
  X(nvrtcGetPTXSize)              \
  X(nvrtcGetProgramLog)           \
  X(nvrtcGetProgramLogSize)       \
  X(nvrtcGetSupportedArchs)       \
  X(nvrtcVersion)

constexpr const char* kPreludeName = "implied-headers.h";

bool NamesArchitecture(std::string_view option) {
  return option.starts_with("-arch") || option.starts_with("--gpu-architecture");
}

// NVRTC refuses these options of nvcc's, though it always does what they ask.
bool IsImplied(std::string_view option) {
  return (option.size() == 3 && option.starts_with("-O") && option >= "-O0" && option <= "-O3") ||
         option.ends_with("-expt-relaxed-constexpr") || option.ends_with("-extended-lambda");
}

// NVRTC 12.9 warns that Volta and Pascal are deprecated, which no client can help.
std::string_view WithoutDeprecation(std::string_view log) {
  if (!log.starts_with("nvrtc: warning: Architectures prior to")) return log;
  return log.substr(std::min(log.find('\n'), log.size() - 1) + 1);
}

// What the dynamic loader finds comes first: that is the one in our own packages.
std::vector<std::string> NvrtcCandidates(int major) {
  std::vector<std::string> candidates = FindNvrtcLibraries(major);
  candidates.insert(candidates.begin(), absl::StrCat("libnvrtc.so.", major));
  return candidates;
}

}  // namespace

struct Nvrtc::Library {
  static absl::StatusOr<std::shared_ptr<Library>> Open(const std::string& name);

  bool Supports(std::string_view architecture) const {
    int count = 0;
    nvrtcGetNumSupportedArchs(&count);
    std::vector<int> numbers(count);
    nvrtcGetSupportedArchs(numbers.data());
    return std::ranges::any_of(
        numbers, [&](int number) { return architecture == absl::StrCat("sm_", number); });
  }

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
                             std::string_view prelude, std::string& ptx) const;

  ACCELD_NVRTC_FUNCTIONS(ACCELD_DECLARE)
  std::filesystem::path path;
  std::vector<std::string> include_folders;
  Headers substitutes;
};

absl::StatusOr<std::shared_ptr<Nvrtc::Library>> Nvrtc::Library::Open(const std::string& name) {
  ASSIGN_OR_RETURN(const DynamicLibrary file, DynamicLibrary::Open({name}));
  auto library = std::make_shared<Library>();
  absl::Status bound;
#define ACCELD_BIND_MEMBER(name) bound.Update(file.Bind(ACCELD_SYMBOL(name), library->name));
  ACCELD_NVRTC_FUNCTIONS(ACCELD_BIND_MEMBER)
#undef ACCELD_BIND_MEMBER
  RETURN_IF_ERROR(bound);
  Dl_info info{};
  dladdr(reinterpret_cast<const void*>(library->nvrtcVersion), &info);
  std::error_code ignored;
  library->path = std::filesystem::canonical(info.dli_fname, ignored);
  return library;
}

absl::StatusOr<Nvrtc> Nvrtc::Load(const CompileTarget& target) {
  std::vector<std::string> skipped;
  const auto skip = [&](std::string reason) {
    if (std::ranges::count(skipped, reason) == 0) skipped.push_back(std::move(reason));
  };
  for (int major = target.driver_major; major >= kOldestToolkit; --major) {
    for (const std::string& name : NvrtcCandidates(major)) {
      const auto opened = Library::Open(name);
      if (!opened.ok()) {
        if (name.starts_with('/')) skip(std::string(opened.status().message()));
        continue;
      }
      Library& library = **opened;
      const int minor = library.Version().second;
      if (!library.Supports(target.architecture)) {
        skip(absl::StrCat("NVRTC ", major, ".", minor, " does not support ", target.architecture));
        continue;
      }
      // NVRTC loads this by its name alone, and pip's folders are on no search path.
      DynamicLibrary::Open(
          {library.path.parent_path() / absl::StrCat("libnvrtc-builtins.so.", major, ".", minor)})
          .IgnoreError();
      library.include_folders = FindIncludeFolders(library.path, major);
      library.substitutes = NvrtcHeaders(library.include_folders);
      return Nvrtc(*opened, target.architecture);
    }
  }
  if (const int newer = target.driver_major + 1;
      DynamicLibrary::Open(NvrtcCandidates(newer)).ok()) {
    skip(absl::StrCat("NVRTC ", newer, " needs a driver for CUDA ", newer,
                      ", and this one is for CUDA ", target.driver_major));
  }
  if (skipped.empty()) skip("no NVRTC was found");
  return Unavailable(absl::StrJoin(skipped, ", and "), "; install an NVRTC for ",
                     target.architecture, " that is no newer than CUDA ", target.driver_major,
                     ", such as pip's nvidia-cuda-nvrtc-cu12, and name its folder in ",
                     "$ACCELD_RUNTIME_PATH");
}

std::string Nvrtc::Identity() const {
  const auto [major, minor] = library_->Version();
  return absl::StrCat("nvrtc ", major, ".", minor, " ", StampProgram(library_->path),
                      absl::StrJoin(library_->include_folders, " "));
}

const std::vector<std::string>& Nvrtc::include_folders() const { return library_->include_folders; }

absl::StatusOr<Binary> Nvrtc::Library::Run(const v1::ProgramSource& source,
                                           std::string_view architecture, std::string_view prelude,
                                           std::string& ptx) const {
  // What NVRTC has in memory comes before even the folder of the file that includes it. So a
  // substitute becomes a file, if the program has a header of that name in some folder.
  v1::ProgramSource files;
  files.set_name(source.name());
  *files.mutable_headers() = source.headers();
  for (const auto& [name, contents] : source.headers()) {
    const auto substitute = substitutes.find(std::filesystem::path(name).filename());
    if (substitute != substitutes.end())
      files.mutable_headers()->try_emplace(substitute->first, substitute->second);
  }
  // NVRTC would not find one header beside another, if it had them in memory.
  ASSIGN_OR_RETURN(const HeaderFolder headers, HeaderFolder::Create(files));
  const std::string prelude_text(prelude);
  std::vector<const char*> names = {kPreludeName};
  std::vector<const char*> texts = {prelude_text.c_str()};
  for (const auto& [name, contents] : substitutes) {
    if (files.headers().contains(name)) continue;
    names.push_back(name.c_str());
    texts.push_back(contents.c_str());
  }
  nvrtcProgram program = nullptr;
  nvrtcResult result =
      nvrtcCreateProgram(&program, NumberedCode(source).c_str(), headers.SourcePath().c_str(),
                         static_cast<int>(names.size()), texts.data(), names.data());
  if (result != NVRTC_SUCCESS) return Internal("NVRTC: ", nvrtcGetErrorString(result));
  const absl::Cleanup destroy = [&] { nvrtcDestroyProgram(&program); };
  for (const std::string& name : source.instantiations()) {
    nvrtcAddNameExpression(program, name.c_str());
  }

  std::vector<std::string> options;
  if (!prelude.empty()) options.push_back(absl::StrCat("--pre-include=", kPreludeName));
  std::ranges::remove_copy_if(source.options(), std::back_inserter(options), IsImplied);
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
  Binary binary{.log = headers.Tidy(WithoutDeprecation(Log(program)))};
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
                                           std::string_view prelude) const {
  const auto compile = [&](const v1::ProgramSource& asked) -> absl::StatusOr<CubinAndPtx> {
    CubinAndPtx made;
    ASSIGN_OR_RETURN(made.typed.binary, library_->Run(asked, architecture_, prelude, made.ptx));
    if (made.typed.binary.code.empty()) return NoMachineCode(source, architecture_);
    return made;
  };
  const auto mangle = [&](v1::ProgramSource asked) {
    // A virtual architecture leaves out the assembler, and the option most of the optimiser.
    for (std::string& option : *asked.mutable_options()) {
      if (NamesArchitecture(option)) absl::StrReplaceAll({{"sm_", "compute_"}}, &option);
    }
    if (library_->Version() >= std::pair(12, 9)) asked.add_options("--Ofast-compile=max");
    std::string unused;
    return library_->Run(asked, absl::StrReplaceAll(architecture_, {{"sm_", "compute_"}}), prelude,
                         unused);
  };
  // A kernel that is never defined leaves the cubin as it would be without the type queries.
  return CompileWithPtxTypes({"template <class> __global__ void acceld_answer();", compile, mangle},
                             source);
}

}  // namespace acceld::backend::cuda

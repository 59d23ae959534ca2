#include "backends/cuda/compilers/nvcc.h"

#include <algorithm>
#include <cstddef>
#include <filesystem>
#include <string_view>
#include <vector>

#include "absl/base/no_destructor.h"
#include "absl/status/status.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "absl/time/time.h"
#include "backends/backend.h"
#include "backends/cpp_kernels/command_options.h"
#include "backends/cpp_kernels/toolkit_run.h"
#include "backends/host_needs.h"
#include "base/api/errors.h"
#include "base/os/file.h"
#include "base/os/process.h"
#include "base/status_macros.h"
#include "base/text.h"

namespace acceld::backend::cuda {
namespace {

const OptionRules& NvccRules() {
  static const absl::NoDestructor<OptionRules> ptxas(OptionRules{
      .compiler = "ptxas",
      .flags = "v verbose w O0 O1 O2 O3 warn-spills warn-on-spills warn-lmem-usage "
               "warn-on-local-memory-usage warn-double-usage warn-on-double-precision-use Werror "
               "warning-as-error",
      .with_value = "opt-level dlcm def-load-cache dscm def-store-cache flcm force-load-cache "
                    "maxrregcount fmad allow-expensive-optimizations register-usage-level"});
  static const absl::NoDestructor<OptionRules> host(OptionRules{
      .compiler = "the host's compiler",
      .flags = "fopenmp pthread",
      .ignored = "O* W* g w march mtune fPIC fpic fPIE fvisibility fno-strict-aliasing rdynamic"});
  static const absl::NoDestructor<OptionRules> nvcc(OptionRules{
      .compiler = "nvcc",
      .flags =
          "use_fast_math lineinfo generate-line-info G device-debug w disable-warnings restrict "
          "extra-device-vectorization expt-relaxed-constexpr extended-lambda "
          "expt-extended-lambda res-usage resource-usage Wno-deprecated-declarations "
          "Wreorder err-no display-error-number no-err-no no-display-error-number",
      .with_value = "arch gpu-architecture std maxrregcount ftz prec-div prec-sqrt fmad dopt rdc "
                    "relocatable-device-code Ofc Ofast-compile diag-error diag-suppress diag-warn "
                    "Werror ftemplate-depth default-stream",
      .ignored = "O0 O1 O2 O3 g c cubin m64 lcu* lnv* lm lpthread Wno-deprecated-gpu-targets",
      .tools = {{"Xptxas ptxas-options", ptxas.get()},
                {"Xcompiler compiler-options", host.get()}}});
  return *nvcc;
}

absl::StatusOr<std::string> AskNvcc(const std::string& program, const char* option) {
  const auto output = RunProcess({program, option}, absl::Seconds(30), {}, {.own_group = false});
  if (!output.ok()) return Unavailable(output.status().message());
  if (output->wait_status == 0) return output->text;
  return Unavailable(program, " ", option, " ", DescribeExit(output->wait_status), ": ",
                     PrintableLine(output->text, 200));
}

// From "Cuda compilation tools, release 12.9, V12.9.86".
std::pair<int, int> ReleaseIn(std::string_view text) {
  const std::pair<std::string_view, std::string_view> halves = absl::StrSplit(text, "release ");
  const std::pair<std::string_view, std::string_view> numbers =
      absl::StrSplit(halves.second, absl::ByAnyChar(".,"));
  std::pair<int, int> version;
  const bool parsed = absl::SimpleAtoi(numbers.first, &version.first) &&
                      absl::SimpleAtoi(numbers.second, &version.second);
  return parsed ? version : std::pair(0, 0);
}

// Fills in `symbols` from lines such as `.global .u64 acceld_name_0 = generic(table);`. Returns
// the PTX without our own variables, so that the cubin is the one that the source alone gives.
std::string TakeSymbols(std::string_view ptx, std::vector<std::string>& symbols) {
  std::string rest;
  for (const std::string_view line : absl::StrSplit(ptx, '\n')) {
    const bool is_variable = line.starts_with('.') && absl::StrContains(line, ".global .align");
    const size_t at = is_variable ? line.find(kPointerPrefix) : line.npos;
    if (at == line.npos) {
      if (!is_variable || !absl::StrContains(line, "acceld_answer"))
        absl::StrAppend(&rest, line, "\n");
      continue;
    }
    std::pair<std::string_view, std::string_view> sides =
        absl::StrSplit(line.substr(at + kPointerPrefix.size()), " = ");
    absl::ConsumePrefix(&sides.second, "generic(");
    if (size_t index = 0; absl::SimpleAtoi(sides.first, &index) && index < symbols.size())
      symbols[index] = sides.second.substr(0, sides.second.find_first_of(");"));
  }
  // Information for a debugger refers to every variable.
  return absl::StrContains(ptx, ".debug_info") ? std::string(ptx) : rest;
}

absl::Status ExplainNvccError(const absl::Status& error) {
  if (!absl::StrContains(DetailOf(error).log(), "allow-unsupported-compiler")) return error;
  return Unavailable("nvcc does not support this host's C++ compiler; name one that it does with ",
                     "--backend_option=cuda.host_compiler=PATH");
}

}  // namespace

std::string FindHostCompiler(const std::string& nvcc, const std::string& chosen) {
  if (!chosen.empty()) return FindProgram(chosen);
  // conda installs one beside nvcc, which suits it better than the system's.
  const std::string folder = std::filesystem::path(nvcc).parent_path();
  for (const std::string& own : Glob(folder + "/{x86_64,aarch64}-conda-linux-gnu-g++")) return own;
  for (const char* name : {"g++", "clang++"}) {
    if (std::string found = FindProgram(name); !found.empty()) return found;
  }
  return "";
}

absl::StatusOr<Nvcc> Nvcc::Check(const std::string& program, const std::string& host_compiler,
                                 const CompileTarget& target) {
  Nvcc nvcc;
  nvcc.program_ = program;
  nvcc.architecture_ = target.architecture;
  ASSIGN_OR_RETURN(const std::string version, AskNvcc(program, "--version"));
  const auto [major, minor] = nvcc.version_ = ReleaseIn(version);
  const std::string name = absl::StrCat(program, " (CUDA ", major, ".", minor, ")");
  if (major > target.driver_major)
    return Unavailable(name, " is newer than the driver, which is for CUDA ", target.driver_major);
  ASSIGN_OR_RETURN(const std::string listed, AskNvcc(program, "--list-gpu-code"));
  if (!absl::StrContains(listed, target.architecture + "\n"))
    return Unavailable(name, " does not support ", target.architecture);
  nvcc.host_compiler_ = FindHostCompiler(program, host_compiler);
  if (nvcc.host_compiler_.empty())
    return Unavailable(name, " needs ", host_compiler.empty() ? "g++" : host_compiler);
  // Debian's nvcc knows which of the system's versions of GCC it supports.
  if (host_compiler.empty() && nvcc.host_compiler_.ends_with("/g++")) nvcc.host_compiler_.clear();
  return nvcc;
}

absl::StatusOr<CubinAndPtx> Nvcc::Run(const v1::ProgramSource& source, Stop stop) const {
  ASSIGN_OR_RETURN(const CommandOptions options, CommandOptions::Check(source, NvccRules()));
  std::string_view architecture = options.ValueOf("arch gpu-architecture");
  std::vector<std::string> common = {program_, "-Wno-deprecated-gpu-targets"};
  if (!host_compiler_.empty()) common.push_back("-ccbin=" + host_compiler_);
  if (architecture.empty()) common.push_back("-arch=" + architecture_);
  // That includes "native", for which nvcc would open the GPU.
  const auto is_unreal = [](std::string_view option) {
    return (option.starts_with("-arch=") || absl::StrContains(option, "-gpu-architecture=")) &&
           !absl::StrContains(option, "=sm_");
  };
  if (std::ranges::any_of(options.arguments, is_unreal))
    return NoMachineCode(source, architecture_);
  ASSIGN_OR_RETURN(ToolkitRun run, ToolkitRun::Start(source, options.directives, ".cu"));
  const auto step = [&](std::vector<std::string> argv) {
    argv.insert(argv.begin(), common.begin(), common.end());
    return ExplainNvccError(run.Run(argv));
  };
  // Only -I comes before the toolkit's own folders.
  for (const std::string& option : run.PreprocessorOptions())
    common.push_back(option.starts_with("-I") ? option : "-Xcompiler=\"" + option + "\"");
  common.insert(common.end(), options.arguments.begin(), options.arguments.end());
  if (stop == Stop::kAtSymbols && version_ >= std::pair(12, 9)) common.emplace_back("-Ofc=max");

  const std::string ptx_file = run.PathOf(".ptx");
  RETURN_IF_ERROR(step({"-ptx", run.input(), "-o", ptx_file}));
  CubinAndPtx made;
  Binary& binary = made.typed.binary;
  binary.symbols.resize(source.instantiations_size());
  ASSIGN_OR_RETURN(made.typed.file_stamps, run.FileStamps());
  ASSIGN_OR_RETURN(const std::string ptx, ReadFile(ptx_file));
  made.ptx = TakeSymbols(ptx, binary.symbols);
  if (stop == Stop::kAtSymbols) return made;

  RETURN_IF_ERROR(WriteFile(ptx_file, made.ptx));
  std::string cubin_file = run.PathOf(".cubin");
  RETURN_IF_ERROR(step({"-cubin", ptx_file, "-o", cubin_file}));
  // This adds the device's runtime, with which kernels launch kernels.
  if (options.ValueOf("rdc relocatable-device-code") == "true") {
    const std::string object = std::exchange(cubin_file, run.PathOf(".linked.cubin"));
    RETURN_IF_ERROR(step({"-dlink", "-cubin", object, "-o", cubin_file}));
  }
  ASSIGN_OR_RETURN(binary.code, ReadFile(cubin_file));
  binary.log = run.log();
  return made;
}

absl::StatusOr<TypedBinary> Nvcc::Compile(const v1::ProgramSource& source) const {
  const auto compile = [&](const v1::ProgramSource& asked) { return Run(asked, Stop::kAtCubin); };
  const auto mangle = [&](const v1::ProgramSource& asked) -> absl::StatusOr<Binary> {
    ASSIGN_OR_RETURN(CubinAndPtx made, Run(asked, Stop::kAtSymbols));
    return std::move(made.typed.binary);
  };
  return CompileWithPtxTypes({"template <class> __device__ char acceld_answer;", compile, mangle},
                             source);
}

}  // namespace acceld::backend::cuda

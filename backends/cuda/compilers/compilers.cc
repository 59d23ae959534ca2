#include "backends/cuda/compilers/compilers.h"

#include <algorithm>
#include <iterator>
#include <utility>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "backends/cpp_kernels/compiler_choice.h"
#include "backends/cpp_kernels/file_stamps.h"
#include "backends/cpp_kernels/typed_compile.h"
#include "backends/cuda/compilers/installations.h"
#include "base/api/errors.h"
#include "base/status_macros.h"

namespace acceld::backend::cuda {
namespace {

constexpr std::string_view kNoNvcc = "off";

// Such as "13 sm_90".
std::string TextOf(const CompileTarget& target) {
  return absl::StrCat(target.driver_major, " ", target.architecture);
}

}  // namespace

Compilers::Compilers(Options& options) {
  options.Read("nvcc", nvcc_);
  options.Read("host_compiler", host_compiler_);
}

std::vector<std::string> Compilers::NvccPrograms() const {
  if (nvcc_.empty()) return FindNvccPrograms();
  if (nvcc_ == kNoNvcc) return {};
  const std::string found = FindProgram(nvcc_);
  return {found.empty() ? nvcc_ : found};
}

absl::StatusOr<Nvcc> Compilers::ChooseNvcc(const CompileTarget& target) const {
  if (nvcc_ == kNoNvcc) return Unavailable("the backend's option cuda.nvcc is off");
  std::vector<std::string> skipped;
  for (const std::string& program : NvccPrograms()) {
    auto nvcc = Nvcc::Check(program, host_compiler_, target);
    if (nvcc.ok()) return nvcc;
    skipped.emplace_back(nvcc.status().message());
  }
  if (!skipped.empty()) return Unavailable(absl::StrJoin(skipped, ", and "));
  return Unavailable("no nvcc was found on $PATH, in $CUDA_HOME or in /usr/local/cuda");
}

absl::StatusOr<Nvrtc> Compilers::ChooseNvrtc(const CompileTarget& target) {
  const absl::MutexLock lock(mutex_);
  auto known = nvrtc_.find(TextOf(target));
  if (known == nvrtc_.end()) known = nvrtc_.emplace(TextOf(target), Nvrtc::Load(target)).first;
  return known->second;
}

Compilers::Report Compilers::Describe(const CompileTarget& target) {
  const auto nvrtc = ChooseNvrtc(target);
  const auto nvcc = ChooseNvcc(target);
  Report report{.compiles = nvrtc.ok() || nvcc.ok()};
  if (!nvrtc.ok()) {
    report.warnings.push_back(absl::StrCat(nvcc.ok() ? "Slang does not compile, and the rest slowly"
                                                     : "CUDA C++ and arrays are not available",
                                           ": ", nvrtc.status().message()));
  } else if (nvrtc->include_folders().empty()) {
    report.warnings.emplace_back(
        "NVRTC has none of the toolkit's headers, such as cuda_fp16.h; install those of its major "
        "version, and name their toolkit in $CUDA_HOME");
  }
  // A host needs no nvcc, but whoever has installed one expects it to be used.
  if (!nvcc.ok() && !NvccPrograms().empty()) {
    report.warnings.push_back(
        absl::StrCat("CUDA files with host code do not compile: ", nvcc.status().message()));
  }
  return report;
}

void Compilers::AddNeeds(HostNeeds& needs) const {
  // A worker reads the headers too, for the compile cache.
  std::ranges::copy(ToolkitFolders(), std::back_inserter(needs.readable));
  for (const std::string& nvcc : NvccPrograms()) {
    std::ranges::copy(FoldersOfNvcc(nvcc), std::back_inserter(needs.compiler_readable));
    needs.compiler_programs.push_back(nvcc);
    needs.compiler_programs.push_back(FindHostCompiler(nvcc, host_compiler_));
  }
}

std::string Compilers::Identity(const CompileTarget& target) {
  const auto nvrtc = ChooseNvrtc(target);
  std::string identity = absl::StrCat(TextOf(target), "\n", nvrtc.ok() ? nvrtc->Identity() : "");
  for (const std::string& nvcc : NvccPrograms()) {
    absl::StrAppend(&identity, "\n", StampProgram(nvcc),
                    StampProgram(FindHostCompiler(nvcc, host_compiler_)));
  }
  return identity;
}

std::vector<std::string> Compilers::IncludeFolders(const CompileTarget& target) {
  const auto nvrtc = ChooseNvrtc(target);
  return nvrtc.ok() ? nvrtc->include_folders() : std::vector<std::string>();
}

absl::StatusOr<Binary> Compilers::Compile(const CompileTarget& target,
                                          const v1::ProgramSource& source,
                                          OfflineCompiler& offline) {
  return offline.CompileOffline(TextOf(target), source);
}

absl::StatusOr<Binary> Compilers::CompileOffline(std::string_view text, v1::ProgramSource source) {
  const std::pair<std::string_view, std::string> parts = absl::StrSplit(text, ' ');
  CompileTarget target{.architecture = parts.second};
  if (!absl::SimpleAtoi(parts.first, &target.driver_major)) return Internal("bad target ", text);
  for (std::string& option : *source.mutable_options()) {
    if (option == "-arch=native" || option == "--gpu-architecture=native")
      option = "-arch=" + target.architecture;
  }
  const auto with_nvrtc = [&](const v1::ProgramSource& asked,
                              std::string_view prelude) -> absl::StatusOr<TypedBinary> {
    ASSIGN_OR_RETURN(const Nvrtc nvrtc, ChooseNvrtc(target));
    return nvrtc.Compile(asked, prelude);
  };
  const auto with_nvcc = [&](const v1::ProgramSource& asked) -> absl::StatusOr<TypedBinary> {
    ASSIGN_OR_RETURN(const Nvcc nvcc, ChooseNvcc(target));
    return nvcc.Compile(asked);
  };
  ASSIGN_OR_RETURN(TypedBinary typed,
                   CompileWithEither({"NVRTC", "nvcc", with_nvrtc, with_nvcc}, std::move(source)));
  return std::move(typed).Pack();
}

}  // namespace acceld::backend::cuda

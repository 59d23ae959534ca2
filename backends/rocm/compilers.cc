#include "backends/rocm/compilers.h"

#include <unistd.h>

#include <filesystem>
#include <system_error>

#include "backends/cpp_kernels/compiler_choice.h"
#include "backends/cpp_kernels/file_stamps.h"
#include "backends/rocm/hipcc.h"
#include "backends/rocm/hiprtc.h"
#include "base/api/errors.h"
#include "base/status_macros.h"

namespace acceld::backend::rocm {

Compilers::Compilers(Options& options) { options.Read("hipcc", hipcc_); }

absl::StatusOr<std::string> Compilers::FindHipcc() const {
  if (hipcc_ == "off") return Unavailable("the backend's option rocm.hipcc is off");
  std::string program = FindProgram(hipcc_.empty() ? "hipcc" : hipcc_);
  if (program.empty() && hipcc_.empty()) program = "/opt/rocm/bin/hipcc";
  if (access(program.c_str(), X_OK) == 0) return program;
  if (!hipcc_.empty()) return Unavailable("rocm.hipcc names ", hipcc_, ", which is not a program");
  return Unavailable("no hipcc was found on $PATH or in /opt/rocm/bin");
}

absl::StatusOr<std::string> Compilers::Identity() const {
  const auto hipcc = FindHipcc();
  const auto hiprtc = Hiprtc::Load();
  if (!hipcc.ok() && !hiprtc.ok()) return hiprtc.status();
  return (hiprtc.ok() ? "hiprtc " : "") + (hipcc.ok() ? StampProgram(*hipcc) : "");
}

void Compilers::AddNeeds(HostNeeds& needs) const {
  const auto hipcc = FindHipcc();
  if (!hipcc.ok()) return;
  needs.compiler_programs.push_back(*hipcc);
  std::error_code ignored;
  const auto root = std::filesystem::canonical(*hipcc, ignored).parent_path().parent_path();
  for (const char* part : {"llvm", "amdgcn", "share/hip"})
    needs.compiler_readable.push_back(root / part);
}

absl::StatusOr<TypedBinary> Compilers::Compile(const v1::ProgramSource& source,
                                               std::string_view target) const {
  const auto with_hiprtc = [&](const v1::ProgramSource& asked,
                               std::string_view prelude) -> absl::StatusOr<TypedBinary> {
    ASSIGN_OR_RETURN(const Hiprtc hiprtc, Hiprtc::Load());
    return hiprtc.Compile(asked, target, prelude);
  };
  const auto with_hipcc = [&](const v1::ProgramSource& asked) -> absl::StatusOr<TypedBinary> {
    ASSIGN_OR_RETURN(const std::string hipcc, FindHipcc());
    return CompileWithHipcc(hipcc, asked, target);
  };
  return CompileWithEither({"hiprtc", "hipcc", with_hiprtc, with_hipcc}, source);
}

}  // namespace acceld::backend::rocm

#include "backends/cpp_kernels/toolkit_run.h"

#include <algorithm>
#include <cstdlib>

#include "absl/strings/str_cat.h"
#include "absl/strings/substitute.h"
#include "backends/cpp_kernels/file_stamps.h"
#include "backends/cpp_kernels/standard_headers.h"
#include "base/api/errors.h"
#include "base/os/file.h"
#include "base/os/process.h"
#include "base/status_macros.h"

namespace acceld::backend {

absl::StatusOr<ToolkitRun> ToolkitRun::Start(const v1::ProgramSource& source,
                                             std::string_view directives, std::string_view ending) {
  std::string text =
      absl::StrCat(directives, NumberedCode(source), "\n#line 1 \"instantiations\"\n");
  for (int i = 0; const std::string& name : source.instantiations()) {
    absl::SubstituteAndAppend(
        &text,
        "extern \"C\" { __device__ const volatile void* $0$1 = (const volatile void*)($2); }\n",
        kPointerPrefix, i++, name);
  }
  ASSIGN_OR_RETURN(HeaderFolder headers, HeaderFolder::Create(source));
  ASSIGN_OR_RETURN(std::string input, headers.WriteSource(text, ending));
  return ToolkitRun(source, std::move(headers), std::move(input));
}

std::vector<std::string> ToolkitRun::PreprocessorOptions() const {
  std::vector<std::string> options = {"-MD", "-MF" + PathOf(".d")};
  // A program's own "math.h" must not take the place of the <math.h> that the compiler includes.
  const bool hides_standard_header = std::ranges::any_of(source_.headers(), [](const auto& header) {
    return StandardHeaders().contains(header.first) || header.first == "features.h";
  });
  if (hides_standard_header) {
    options.push_back("-iquote" + headers_.base().string());
    options.push_back("-idirafter" + headers_.base().string());
  } else {
    options.push_back("-I" + headers_.base().string());
  }
  return options;
}

absl::Status ToolkitRun::Run(const std::vector<std::string>& argv,
                             std::vector<std::string> variables) {
  // ccache may stand in for the host's compiler, and has no folder that it could write.
  variables.insert(variables.end(),
                   {"LC_ALL=C", "CCACHE_DISABLE=1", "TMPDIR=" + headers_.base().string()});
  for (const char* name : {"PATH", "LD_LIBRARY_PATH", "ROCM_PATH", "HIP_PATH", "HIP_CLANG_PATH"}) {
    // NOLINTNEXTLINE(concurrency-mt-unsafe): nothing sets these.
    if (const char* value = std::getenv(name)) variables.push_back(absl::StrCat(name, "=", value));
  }
  // The daemon limits its time and memory, and ends it together with this process.
  const auto output = RunProcess(argv, absl::InfiniteDuration(), {},
                                 {.environment = std::move(variables), .own_group = false});
  if (!output.ok()) return Unavailable(output.status().message());
  log_ += headers_.Tidy(output->text);
  if (output->wait_status == 0) return absl::OkStatus();
  return CompileFailed(
      source_.name(),
      log_.empty() ? absl::StrCat(argv[0], " ", DescribeExit(output->wait_status)) : log_);
}

absl::StatusOr<std::string> ToolkitRun::FileStamps() const {
  ASSIGN_OR_RETURN(const std::string rule, ReadFile(PathOf(".d")));
  return StampDependencies(rule, headers_.root().native(), start_);
}

}  // namespace acceld::backend

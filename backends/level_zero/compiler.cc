#include "backends/level_zero/compiler.h"

#include <algorithm>
#include <iterator>
#include <string_view>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "absl/time/time.h"
#include "backends/host_needs.h"
#include "backends/toolchain/header_folder.h"
#include "base/api/errors.h"
#include "base/os/file.h"
#include "base/os/process.h"
#include "base/status_macros.h"

namespace acceld::backend::level_zero {
namespace {

// Returns what it printed. The daemon limits its time and memory.
absl::StatusOr<std::string> RunTool(const std::vector<std::string>& argv,
                                    std::string_view source_name,
                                    const HeaderFolder& headers = {}) {
  ASSIGN_OR_RETURN(const ProcessOutput output,
                   RunProcess(argv, absl::InfiniteDuration(), {}, {.own_group = false}));
  std::string log = headers.Tidy(output.text);
  if (output.wait_status == 0) return log;
  return CompileFailed(
      source_name,
      log.empty() ? absl::StrCat(argv[0], " ", DescribeExit(output.wait_status)) : log);
}

}  // namespace

std::optional<Compiler> Compiler::Find() {
  // Before 15, clang needs a header that it may not have.
  for (int version = 40; version >= 14; --version) {
    const std::string suffix = version > 14 ? absl::StrCat("-", version) : "";
    Compiler found{FindProgram("clang" + suffix), FindProgram("llvm-spirv" + suffix)};
    if (!found.clang.empty() && !found.translator.empty()) return found;
  }
  return std::nullopt;
}

absl::StatusOr<std::string> Compiler::Identity() const {
  return RunTool({clang, "--version"}, "clang");
}

absl::StatusOr<Binary> Compiler::Compile(const v1::ProgramSource& source) const {
  ASSIGN_OR_RETURN(HeaderFolder headers, HeaderFolder::Create(source));
  ASSIGN_OR_RETURN(const std::string stem, headers.WriteSource(NumberedCode(source), ".cl"));
  // The driver optimises, and LLVM's own passes make code that SPIR-V cannot express.
  std::vector<std::string> argv = {clang,
                                   "--target=spir64",
                                   "-S",
                                   "-emit-llvm",
                                   "-O2",
                                   "-Xclang",
                                   "-disable-llvm-passes",
                                   "-fno-discard-value-names"};
  std::ranges::copy(headers.Options(), std::back_inserter(argv));
  for (const auto& [name, value] : source.defines())
    argv.push_back(absl::StrCat("-D", name, "=", value));
  argv.insert(argv.end(), source.options().begin(), source.options().end());
  argv.insert(argv.end(), {stem, "-o", stem + ".ll"});
  Binary binary;
  ASSIGN_OR_RETURN(binary.log, RunTool(argv, source.name(), headers));
  // SPIR-V's own types have no sign and no const, so the translator notes the names of the
  // source's. It is given those that have their typedefs resolved.
  ASSIGN_OR_RETURN(const std::string module, ReadFile(stem + ".ll"));
  RETURN_IF_ERROR(WriteFile(
      stem + ".ll",
      absl::StrReplaceAll(module, {{" !kernel_arg_type !", " !kernel_arg_base_type !"},
                                   {" !kernel_arg_base_type !", " !kernel_arg_type !"}})));
  RETURN_IF_ERROR(
      RunTool({clang, "--target=spir64", "-c", "-emit-llvm", "-Xclang", "-disable-llvm-passes",
               "-fno-discard-value-names", stem + ".ll", "-o", stem + ".bc"},
              source.name())
          .status());
  RETURN_IF_ERROR(RunTool({translator, "--spirv-max-version=1.2",
                           "--preserve-ocl-kernel-arg-type-metadata-through-string", stem + ".bc",
                           "-o", stem + ".spv"},
                          source.name())
                      .status());
  ASSIGN_OR_RETURN(binary.code, ReadFile(stem + ".spv"));
  return binary;
}

}  // namespace acceld::backend::level_zero

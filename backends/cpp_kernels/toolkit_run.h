// One run of nvcc or hipcc on a source, in a folder of its own. Belongs to one thread.
#pragma once

#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/time/clock.h"
#include "absl/time/time.h"
#include "acceld/v1/program.pb.h"
#include "backends/toolchain/header_folder.h"

namespace acceld::backend {

// Neither compiler can be asked for the symbol of an instantiation. So the source gets a variable
// for each, which is named this and its index, and points to it.
inline constexpr std::string_view kPointerPrefix = "acceld_name_";

class ToolkitRun {
 public:
  // Writes the headers and the code, after `directives`. `ending` is such as ".cu".
  static absl::StatusOr<ToolkitRun> Start(const v1::ProgramSource& source,
                                          std::string_view directives, std::string_view ending);

  // The code's file.
  const std::string& input() const { return input_; }
  // For the compiler's own files.
  std::string PathOf(std::string_view ending) const { return input_ + std::string(ending); }
  // Options of the C preprocessor, which find the headers and list the files that it reads.
  std::vector<std::string> PreprocessorOptions() const;

  // A failure is a compile error. `variables` are NAME=VALUE. The command gets few others, since
  // many variables add options to these compilers.
  absl::Status Run(const std::vector<std::string>& argv, std::vector<std::string> variables = {});

  // What the commands have printed.
  const std::string& log() const { return log_; }
  // For TypedBinary.
  absl::StatusOr<std::string> FileStamps() const;

 private:
  ToolkitRun(const v1::ProgramSource& source, HeaderFolder headers, std::string input)
      : source_(source), headers_(std::move(headers)), input_(std::move(input)) {}

  const v1::ProgramSource& source_;
  HeaderFolder headers_;
  std::string input_;
  absl::Time start_ = absl::Now();
  std::string log_;
};

}  // namespace acceld::backend

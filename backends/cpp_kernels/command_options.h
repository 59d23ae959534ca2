// Decides which of a client's options may go on the command line of nvcc or hipcc. Thread-safe.
//
// Those programs have options that run other programs and that read and write any file, and they
// hand their arguments to a shell. So only listed options pass, with values of plain characters.
// Macros may have any value, and go into the source instead.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "acceld/v1/program.pb.h"

namespace acceld::backend {

// Each list has names without their leading dashes, separated by spaces. A final * stands for any
// ending.
struct OptionRules {
  std::string_view compiler;
  std::string_view flags;
  std::string_view with_value;
  // Those that change nothing in device code, and are left out.
  std::string_view ignored;
  // Those whose value is a list of another tool's options, with the rules for these.
  struct Tool {
    std::string_view names;
    const OptionRules* rules;
  };
  std::vector<Tool> tools;
};

struct CommandOptions {
  // From the source's options and defines.
  static absl::StatusOr<CommandOptions> Check(const v1::ProgramSource& source,
                                              const OptionRules& rules);

  // The value of the last of these options, whose names are separated by spaces. Empty if none.
  std::string_view ValueOf(std::string_view names) const;

  // Each is a whole option, with its value after `=`.
  std::vector<std::string> arguments;
  // Lines that go before the code.
  std::string directives;
};

}  // namespace acceld::backend

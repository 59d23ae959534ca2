#include "backends/cpp_kernels/command_options.h"

#include <algorithm>
#include <cstddef>
#include <span>
#include <utility>

#include "absl/status/status.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "backends/cpp_kernels/tokens.h"
#include "base/api/errors.h"
#include "base/status_macros.h"
#include "base/text.h"

namespace acceld::backend {
namespace {

constexpr std::string_view kPreprocessorOptions =
    "D define-macro U undefine-macro I include-path isystem include pre-include";

bool IsAmongOptions(std::string_view option, std::string_view names) {
  if (!absl::ConsumePrefix(&option, "--") && !absl::ConsumePrefix(&option, "-")) return false;
  for (std::string_view name : absl::StrSplit(names, ' ', absl::SkipEmpty())) {
    if (absl::ConsumeSuffix(&name, "*") ? option.starts_with(name) : option == name) return true;
  }
  return false;
}

// Whether it has only letters, digits and `signs`, none of which means anything to a shell.
bool IsPlain(std::string_view text, std::string_view signs) {
  return !text.empty() && std::ranges::all_of(text, [&](char c) {
    return IsInWord(c) || !absl::ascii_isascii(c) || absl::StrContains(signs, c);
  });
}

// The compiler includes headers before the source, and macros with such names configure them.
bool ConfiguresHeaders(std::string_view macro) {
  return macro.starts_with('_') || macro.starts_with("CUDA_") || macro.starts_with("HIP_") ||
         macro == "NDEBUG";
}

class OptionChecker {
 public:
  explicit OptionChecker(const OptionRules& rules) : rules_(rules) {}

  absl::Status AddAll(std::span<const std::string_view> options) {
    while (!options.empty()) {
      const std::string_view option = absl::StripAsciiWhitespace(options.front());
      options = options.subspan(1);
      const bool is_joined = option.size() > 2 && IsAmongOptions(option.substr(0, 2), "D U I");
      const size_t end = is_joined ? 2 : std::min(option.find_first_of("= "), option.size());
      const std::string_view name = option.substr(0, end);
      std::string_view value = absl::StripAsciiWhitespace(option.substr(end));
      absl::ConsumePrefix(&value, "=");
      if (end == option.size() && TakesValue(name) && !options.empty()) {
        value = options.front();
        options = options.subspan(1);
      }
      RETURN_IF_ERROR(Add(name, value));
    }
    return absl::OkStatus();
  }

  void Define(std::string_view head, std::string_view value) {
    if (ConfiguresHeaders(head) && IsPlain(head, "") && (value.empty() || IsPlain(value, ".+-"))) {
      result_.arguments.push_back(absl::StrCat("-D", head, "=", value));
    } else {
      // The empty line ends a value that ends in a backslash.
      absl::StrAppend(&result_.directives, "#define ", head, " ", value, "\n\n");
    }
  }

  CommandOptions Finish() && {
    result_.directives += includes_;
    return std::move(result_);
  }

 private:
  const OptionRules* ToolOf(std::string_view name) const {
    for (const auto& [names, rules] : rules_.tools) {
      if (IsAmongOptions(name, names)) return rules;
    }
    return nullptr;
  }

  bool TakesValue(std::string_view name) const {
    return IsAmongOptions(name, rules_.with_value) || IsAmongOptions(name, kPreprocessorOptions) ||
           ToolOf(name) != nullptr;
  }

  absl::Status Refuse(std::string_view name, std::string_view value) const {
    const std::string option = absl::StrCat(name, value.empty() ? "" : " ", value);
    return InvalidArgument("the daemon does not pass \"", PrintableLine(option, 200), "\" to ",
                           rules_.compiler, ": it passes only options that shape device code, ",
                           "with values that need no quotes");
  }

  absl::Status Add(std::string_view name, std::string_view value) {
    if (IsAmongOptions(name, kPreprocessorOptions)) return AddForPreprocessor(name, value);
    if (const OptionRules* tool = ToolOf(name)) return AddForTool(*tool, name, value);
    if (!IsPlain(name, "-+")) return Refuse(name, value);
    if (value.empty() && IsAmongOptions(name, rules_.flags)) {
      result_.arguments.emplace_back(name);
    } else if (IsAmongOptions(name, rules_.with_value) && IsPlain(value, ".,+-:") &&
               !value.starts_with('-')) {
      result_.arguments.push_back(absl::StrCat(name, "=", value));
    } else if (!IsAmongOptions(name, rules_.ignored)) {
      return Refuse(name, value);
    }
    return absl::OkStatus();
  }

  absl::Status AddForPreprocessor(std::string_view name, std::string_view value) {
    if (IsAmongOptions(name, "D define-macro")) {
      const size_t equals = value.find('=');
      Define(value.substr(0, equals), equals == value.npos ? "1" : value.substr(equals + 1));
    } else if (IsAmongOptions(name, "U undefine-macro")) {
      if (!IsPlain(value, "")) return Refuse(name, value);
      if (ConfiguresHeaders(value)) result_.arguments.push_back(absl::StrCat("-U", value));
      absl::StrAppend(&result_.directives, "#undef ", value, "\n");
    } else if (IsAmongOptions(name, "include pre-include")) {
      absl::StrAppend(&includes_, "#include \"", value, "\"\n");
    } else if (IsPlain(value, "./+-") && !value.starts_with('-')) {
      result_.arguments.push_back(absl::StrCat("-I", value));
    } else {
      return Refuse(name, value);
    }
    return absl::OkStatus();
  }

  absl::Status AddForTool(const OptionRules& tool, std::string_view name, std::string_view value) {
    OptionChecker checker(tool);
    const std::vector<std::string_view> options =
        absl::StrSplit(value, absl::ByAnyChar(", "), absl::SkipEmpty());
    RETURN_IF_ERROR(checker.AddAll(options));
    const CommandOptions passed = std::move(checker).Finish();
    result_.directives += passed.directives;
    if (!passed.arguments.empty())
      result_.arguments.push_back(absl::StrCat(name, "=", absl::StrJoin(passed.arguments, ",")));
    return absl::OkStatus();
  }

  const OptionRules& rules_;
  CommandOptions result_;
  std::string includes_;
};

}  // namespace

absl::StatusOr<CommandOptions> CommandOptions::Check(const v1::ProgramSource& source,
                                                     const OptionRules& rules) {
  OptionChecker checker(rules);
  const std::vector<std::string_view> options(source.options().begin(), source.options().end());
  RETURN_IF_ERROR(checker.AddAll(options));
  for (const auto& [name, value] : source.defines()) checker.Define(name, value);
  return std::move(checker).Finish();
}

std::string_view CommandOptions::ValueOf(std::string_view names) const {
  std::string_view last;
  for (const std::string_view argument : arguments) {
    const size_t equals = argument.find('=');
    if (equals != argument.npos && IsAmongOptions(argument.substr(0, equals), names))
      last = argument.substr(equals + 1);
  }
  return last;
}

}  // namespace acceld::backend

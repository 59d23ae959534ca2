#include "backends/dummy/script.h"

#include <algorithm>
#include <array>
#include <cstddef>
#include <utility>

#include "absl/status/status.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "acceld/v1/device.pb.h"
#include "base/api/errors.h"
#include "base/api/names.h"
#include "base/bytes.h"
#include "base/status_macros.h"
#include "base/text.h"

namespace acceld::backend::dummy {
namespace {

absl::Status AddParameter(std::string_view type, v1::Kernel& layout) {
  const auto format = ParseName<v1::NumberFormat>(type);
  if (!format && type != "buffer") return InvalidArgument("unknown type \"", type, "\"");
  v1::Parameter& parameter = *layout.add_parameters();
  parameter.set_type(format ? v1::Parameter::TYPE_VALUE : v1::Parameter::TYPE_POINTER);
  parameter.set_number_format(format.value_or(v1::NUMBER_FORMAT_UNSPECIFIED));
  parameter.set_size(format ? SizeOf(*format) : sizeof(uint64_t));
  parameter.set_offset(RoundUp(layout.parameter_bytes(), parameter.size()));
  layout.set_parameter_bytes(parameter.offset() + parameter.size());
  return absl::OkStatus();
}

absl::Status ParseBehaviour(std::string_view text, ScriptKernel& kernel) {
  static constexpr auto kWords = std::to_array<std::pair<std::string_view, Behaviour>>({
      {"", Behaviour::kNothing},
      {"increment", Behaviour::kIncrement},
      {"hang", Behaviour::kHang},
      {"fail", Behaviour::kFail},
      {"lose", Behaviour::kLose},
      {"crash", Behaviour::kCrash},
  });
  if (absl::ConsumePrefix(&text, "sleep ")) {
    kernel.behaviour = Behaviour::kSleep;
    if (absl::ParseDuration(text, &kernel.sleep)) return absl::OkStatus();
    return InvalidArgument("\"", text, "\" is not a duration");
  }
  if (absl::ConsumePrefix(&text, "call ")) return InvalidArgument("undefined symbol: ", text);
  if (const bool held = absl::ConsumePrefix(&text, "hold ");
      held || absl::ConsumePrefix(&text, "take ")) {
    kernel.behaviour = held ? Behaviour::kHold : Behaviour::kTake;
    ASSIGN_OR_RETURN(kernel.bytes, ParseSize(text));
    return absl::OkStatus();
  }
  const auto* word = std::ranges::find(kWords, text, [](const auto& entry) { return entry.first; });
  if (word == kWords.end()) return InvalidArgument("unknown behaviour \"", text, "\"");
  kernel.behaviour = word->second;
  const auto& parameters = kernel.layout.parameters();
  if (kernel.behaviour == Behaviour::kIncrement &&
      (parameters.empty() || parameters[0].type() != v1::Parameter::TYPE_POINTER)) {
    return InvalidArgument("increment needs a buffer as its first parameter");
  }
  return absl::OkStatus();
}

absl::StatusOr<ScriptKernel> ParseLine(std::string_view line) {
  const size_t open = line.find('(');
  const size_t close = line.find(')');
  if (open == 0 || close == std::string_view::npos || close < open) {
    return InvalidArgument("expected name(types) behaviour");
  }
  ScriptKernel kernel;
  kernel.layout.set_name(absl::StripAsciiWhitespace(line.substr(0, open)));
  for (const std::string_view type :
       absl::StrSplit(line.substr(open + 1, close - open - 1), ',', absl::SkipWhitespace())) {
    RETURN_IF_ERROR(AddParameter(absl::StripAsciiWhitespace(type), kernel.layout));
  }
  RETURN_IF_ERROR(ParseBehaviour(absl::StripAsciiWhitespace(line.substr(close + 1)), kernel));
  return kernel;
}

}  // namespace

absl::StatusOr<std::vector<ScriptKernel>> ParseScript(std::string_view name,
                                                      std::string_view text) {
  std::vector<ScriptKernel> kernels;
  int number = 0;
  for (std::string_view line : absl::StrSplit(text, '\n')) {
    ++number;
    line = absl::StripAsciiWhitespace(line.substr(0, line.find('#')));
    if (line.empty()) continue;
    auto kernel = ParseLine(line);
    if (!kernel.ok()) {
      return CompileFailed(name,
                           absl::StrCat(name, ":", number, ": error: ", kernel.status().message()));
    }
    kernels.push_back(*std::move(kernel));
  }
  return kernels;
}

}  // namespace acceld::backend::dummy

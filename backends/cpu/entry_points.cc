#include "backends/cpu/entry_points.h"

#include <algorithm>
#include <cstddef>
#include <vector>

#include "absl/status/status.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/substitute.h"
#include "backends/cpu/abi_text.h"
#include "base/status_macros.h"

namespace acceld::backend::cpu {
namespace {

constexpr std::string_view kMarker = "ACCELD_KERNEL";

constexpr std::string_view kEntryPoint = R"(
struct acceld_arguments_$0 { $1 char acceld_last; };
static void acceld_run_$0(const acceld_group* group, const void* parameters) {
  struct acceld_arguments_$0 a;
  __builtin_memcpy((void*)&a, parameters, offsetof(struct acceld_arguments_$0, acceld_last));
  $0(group$2);
}
$4
static const acceld_parameter acceld_parameters_$0[] = {$3 {0, 0, 0, 0, 0, 0}};
)";

constexpr std::string_view kTableRow = R"(
{"$0", acceld_run_$0, acceld_parameters_$0, offsetof(struct acceld_arguments_$0, acceld_last)},)";

struct Signature {
  std::string_view name;
  std::vector<std::string_view> parameters;
};

bool IsNameCharacter(char c) { return absl::ascii_isalnum(c) || c == '_'; }

std::string_view TrailingName(std::string_view text) {
  text = absl::StripTrailingAsciiWhitespace(text);
  size_t start = text.size();
  while (start > 0 && IsNameCharacter(text[start - 1])) --start;
  return text.substr(start);
}

// Removes the next name, literal or other character from `text`, and returns it.
std::string_view TakeToken(std::string_view& text) {
  size_t end = 1;
  if (IsNameCharacter(text[0])) {
    while (end < text.size() && IsNameCharacter(text[end])) ++end;
  } else if (text[0] == '"' || text[0] == '\'') {
    while (end < text.size() && text[end] != text[0]) end += text[end] == '\\' ? 2 : 1;
    ++end;
  }
  const std::string_view token = text.substr(0, end);
  text.remove_prefix(token.size());
  return token;
}

// `text` follows the marker.
absl::StatusOr<Signature> ParseSignature(std::string_view text) {
  const size_t open = text.find('(');
  Signature signature{.name = TrailingName(text.substr(0, open))};
  if (open == std::string_view::npos || signature.name.empty()) {
    return absl::InvalidArgumentError("error: ACCELD_KERNEL must begin a function");
  }
  int depth = 1;
  for (size_t start = open + 1, i = start; i < text.size() && depth > 0; ++i) {
    depth += static_cast<int>(text[i] == '(') - static_cast<int>(text[i] == ')');
    if (depth == 0 || (depth == 1 && text[i] == ',')) {
      signature.parameters.push_back(absl::StripAsciiWhitespace(text.substr(start, i - start)));
      start = i + 1;
    }
  }
  if (depth > 0 || !absl::StrContains(signature.parameters[0], "acceld_group")) {
    return absl::InvalidArgumentError(absl::StrCat("error: the first parameter of kernel ",
                                                   signature.name, " must be const acceld_group*"));
  }
  signature.parameters.erase(signature.parameters.begin());
  return signature;
}

absl::StatusOr<std::string> EntryPoint(const Signature& signature) {
  std::string members;
  std::string arguments;
  std::string table;
  std::string subjects;
  for (const std::string_view declaration : signature.parameters) {
    const std::string_view name = TrailingName(declaration);
    if (name.empty() || name == declaration) {
      return absl::InvalidArgumentError(
          absl::StrCat("error: parameter \"", declaration, "\" of kernel ", signature.name,
                       " must end in its name; write an array as a pointer"));
    }
    absl::StrAppend(&members, declaration, "; ");
    absl::StrAppend(&arguments, ", a.", name);
    const std::string subject =
        absl::StrCat("acceld_subject_", signature.name.size(), signature.name, name);
    absl::SubstituteAndAppend(&subjects,
                              "typedef ACCELD_SUBJECT(ACCELD_MEMBER(acceld_arguments_$0, $1)) $2; ",
                              signature.name, name, subject);
    absl::SubstituteAndAppend(&table, "ACCELD_PARAMETER(acceld_arguments_$0, $1, $2)",
                              signature.name, name, subject);
  }
  return absl::Substitute(kEntryPoint, signature.name, members, arguments, table, subjects);
}

}  // namespace

absl::StatusOr<std::string> GenerateEntryPoints(std::string_view preprocessed) {
  std::vector<std::string_view> names;
  std::string code = absl::StrCat("\n#line 1 \"<acceld entry points>\"\n", kParameterTypesText);
  std::string table;
  while (!preprocessed.empty()) {
    if (TakeToken(preprocessed) != kMarker) continue;
    ASSIGN_OR_RETURN(const Signature signature, ParseSignature(preprocessed));
    // A prototype and its definition both carry the marker.
    if (std::ranges::find(names, signature.name) != names.end()) continue;
    names.push_back(signature.name);
    ASSIGN_OR_RETURN(const std::string entry_point, EntryPoint(signature));
    code += entry_point;
    table += absl::Substitute(kTableRow, signature.name);
  }
  if (names.empty()) {
    return absl::InvalidArgumentError("error: no function is marked ACCELD_KERNEL");
  }
  return absl::StrCat(code, "const acceld_kernel acceld_kernels[] = {", table, " {0, 0, 0, 0}};\n");
}

}  // namespace acceld::backend::cpu

#include "base/api/kernel_names.h"

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "base/api/errors.h"
#include "base/text.h"

namespace acceld {
namespace {

// The Python package has the same rules, in _data/_kernel_names.py.
constexpr auto kAliases = std::to_array<std::pair<std::string_view, std::string_view>>({
    {"true", "1"},
    {"false", "0"},
    {"half", "__half"},
    {"half2", "__half2"},
    {"nv_bfloat16", "__nv_bfloat16"},
    {"nv_bfloat162", "__nv_bfloat162"},
    {"int8_t", "signed char"},
    {"int16_t", "short"},
    {"int32_t", "int"},
    {"int64_t", "long"},
    {"ptrdiff_t", "long"},
    {"uint8_t", "unsigned char"},
    {"uint16_t", "unsigned short"},
    {"ushort", "unsigned short"},
    {"uint32_t", "unsigned"},
    {"uint", "unsigned"},
    {"uint64_t", "unsigned long"},
    {"ulong", "unsigned long"},
    {"size_t", "unsigned long"},
});

bool IsInName(char c) { return absl::ascii_isalnum(c) || c == '_' || c == ':' || c == '-'; }

bool IsNumber(std::string_view word) {
  word = absl::StripPrefix(word, "-");
  return !word.empty() && absl::ascii_isdigit(word[0]);
}

// One spelling for the words of a type or a value: "const unsigned" for "unsigned int const".
std::string UsualWords(std::string_view text) {
  std::vector<std::string> words;
  for (std::string_view word : absl::StrSplit(text, ' ', absl::SkipEmpty())) {
    word = absl::StripPrefix(word, "::");
    const auto* alias = std::ranges::find(kAliases, absl::StripPrefix(word, "std::"),
                                          &decltype(kAliases)::value_type::first);
    if (alias != kAliases.end()) word = alias->second;
    if (IsNumber(word)) {
      const std::string digits(absl::StripPrefix(word, "-"));
      words.push_back(absl::StrCat(word.starts_with('-') ? "-" : "",
                                   std::strtoull(digits.c_str(), nullptr, /*base=*/0)));
    } else {
      for (const std::string_view part : absl::StrSplit(word, ' ')) words.emplace_back(part);
    }
  }
  const auto has = [&](std::string_view word) { return std::ranges::count(words, word) > 0; };
  if (has("signed") || has("unsigned") || has("short") || has("long")) {
    if (!has("char") && !has("double")) words.emplace_back("int");
    if (!has("char")) std::erase(words, "signed");
  }
  // That leaves one `long` of two: compilers disagree on which of them an int64_t is.
  std::ranges::sort(words);
  words.erase(std::ranges::unique(words).begin(), words.end());
  return absl::StrJoin(words, " ");
}

// The same for all the ways to write a kernel's name, such as "k<32, true>" and "k<32u, (bool)1>".
std::string UsualSpelling(std::string_view name) {
  const std::string text = absl::StrReplaceAll(name, {{"(anonymous namespace)::", ""}});
  std::string usual;
  // Where the latest parenthesis is in that.
  size_t opened = 0;
  for (std::string_view rest = text; !rest.empty();) {
    const size_t length =
        std::ranges::find_if_not(rest, [](char c) { return IsInName(c) || c == ' '; }) -
        rest.begin();
    const std::string words = UsualWords(rest.substr(0, length));
    // A number needs no cast.
    if (IsNumber(words) && usual.ends_with(')')) usual.resize(opened);
    usual += words;
    rest.remove_prefix(length);
    if (rest.empty()) break;
    if (rest[0] == '(') opened = usual.size();
    usual += rest[0];
    rest.remove_prefix(1);
  }
  return usual;
}

// From the strictest to the loosest.
enum class Match : uint8_t { kAsWritten, kAnySpelling, kTemplate };

// No compiler's name for a kernel is longer, once a worker has reported it.
constexpr size_t kMaxSpelledBytes = 4 * kKiB;

std::vector<int> KernelsNamed(const v1::Program& program, std::string_view name, Match match) {
  const auto spell = [&](std::string_view text) {
    if (match == Match::kAsWritten) return absl::StrReplaceAll(text, {{" ", ""}});
    return UsualSpelling(text);
  };
  const std::string wanted = spell(name);
  std::vector<int> found;
  for (int i = 0; i < program.kernels_size(); ++i) {
    const v1::Kernel& kernel = program.kernels(i);
    std::string_view known = kernel.name();
    if (match == Match::kTemplate) known = known.substr(0, known.find('<'));
    if (kernel.symbol() == name || spell(known) == wanted) found.push_back(i);
  }
  return found;
}

std::string Listing(const v1::Program& program, bool symbols) {
  return absl::StrJoin(program.kernels(), ", ", [&](std::string* out, const v1::Kernel& kernel) {
    *out += symbols && !kernel.symbol().empty() ? kernel.symbol() : kernel.name();
  });
}

}  // namespace

absl::StatusOr<int> FindKernel(const v1::Program& program, std::string_view name) {
  const auto& kernels = program.kernels();
  if (name.empty()) {
    if (kernels.size() == 1) return 0;
    return InvalidArgument("name one of the program's kernels: ", Listing(program, false));
  }
  // A launch may name its kernel, so the usual case makes no copy of a name.
  const auto is_exact = [&](const v1::Kernel& kernel) { return kernel.name() == name; };
  if (std::ranges::count_if(kernels, is_exact) == 1)
    return static_cast<int>(std::ranges::find_if(kernels, is_exact) - kernels.begin());
  for (const Match match : {Match::kAsWritten, Match::kAnySpelling, Match::kTemplate}) {
    if (match != Match::kAsWritten && name.size() > kMaxSpelledBytes) break;
    const std::vector<int> found = KernelsNamed(program, name, match);
    if (found.size() == 1) return found[0];
    if (found.empty()) continue;
    const std::string& first = kernels[found[0]].name();
    if (first != kernels[found[1]].name()) {
      return InvalidArgument("\"", PrintableLine(name, 200),
                             "\" fits several kernels; name one of ", Listing(program, false));
    }
    return InvalidArgument("\"", first, "\" is overloaded; use a symbol: ", Listing(program, true));
  }
  return UnknownObject("the program has no kernel \"", PrintableLine(name, 200), "\"; it has ",
                       Listing(program, false));
}

}  // namespace acceld

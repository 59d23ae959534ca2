#include "server/compiler/tensor/emit/library.h"

#include <algorithm>
#include <cstddef>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_set.h"
#include "absl/functional/function_ref.h"
#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "absl/strings/substitute.h"
#include "server/compiler/tensor/emit/dialect.h"
#include "server/compiler/tensor/emit/formulas.h"
#include "server/compiler/tensor/graph/formats.h"
#include "server/compiler/tensor/library_text.h"

namespace acceld::compile::tensor {
namespace {

using Parts = std::pair<std::string_view, std::string_view>;

bool IsInWord(char c) { return absl::ascii_isalnum(c) || c == '_'; }

bool IsFloatLiteral(std::string_view word) {
  return word.ends_with('f') && absl::ascii_isdigit(word[0]) && !word.starts_with("0x");
}

// Of the name or number that `text` begins with. That of 1.5e-3f includes its point and its sign.
size_t WordLength(std::string_view text) {
  const bool is_decimal = absl::ascii_isdigit(text[0]) && !text.starts_with("0x");
  size_t length = 1;
  for (; length < text.size(); ++length) {
    const char c = text[length];
    const bool is_exponent_sign = (c == '-' || c == '+') && text[length - 1] == 'e';
    if (!IsInWord(c) && !(is_decimal && (c == '.' || is_exponent_sign))) break;
  }
  return length;
}

// Calls `visit` for each name and number, with what came between it and the one before.
void ForEachWord(std::string_view text,
                 absl::FunctionRef<void(std::string_view, std::string_view)> visit) {
  for (auto at = text.begin(); at != text.end();) {
    const auto first = std::find_if(at, text.end(), IsInWord);
    const auto end = first == text.end() ? first : first + WordLength({first, text.end()});
    visit({at, first}, {first, end});
    at = end;
  }
}

// Of the function or macro that this line begins.
std::string DefinedName(std::string_view line) {
  line = line.substr(0, line.find('('));
  return std::string(line.substr(line.rfind(' ') + 1));
}

// Without comments and indentation.
std::vector<std::string> LinesOf(std::string_view text) {
  std::vector<std::string> lines;
  for (std::string_view line : absl::StrSplit(text, '\n', absl::SkipWhitespace())) {
    line = absl::StripAsciiWhitespace(line);
    if (line.starts_with("//")) continue;
    if (lines.empty() || (!lines.back().ends_with(',') && !lines.back().ends_with('|')))
      lines.emplace_back();
    lines.back() += line;
  }
  return lines;
}

// "1/6" or "0.5".
std::string Coefficient(std::string_view text) {
  const Parts parts = absl::StrSplit(text, '/');
  const auto number = [](std::string_view digits) {
    double value = 0;
    return absl::SimpleAtod(digits, &value) ? value : 1;
  };
  return absl::StrFormat("%.17ef", number(parts.first) / number(parts.second));
}

// Makes the plain lines of floats.txt for one width.
class FloatReader {
 public:
  FloatReader(const Dialect& dialect, bool is_f64) : dialect_(dialect), is_f64_(is_f64) {
    names_["real"] = is_f64 ? "f64" : "f32";
  }

  void AppendTo(std::vector<std::string>& lines) {
    for (const std::string& given : LinesOf(kFloatsText)) {
      const std::string chosen = Choose(given);
      std::string_view line = chosen;
      if (line.starts_with(is_f64_ ? "32: " : "64: ")) continue;
      absl::ConsumePrefix(&line, is_f64_ ? "64: " : "32: ");
      if (absl::ConsumePrefix(&line, "define ")) {
        const Parts parts = absl::StrSplit(line, absl::MaxSplits(' ', 1));
        names_[parts.first] = Rename(parts.second);
        continue;
      }
      if (line.starts_with("fn ") && is_f64_) names_[DefinedName(line)] = DefinedName(line) + "_64";
      lines.push_back(Rename(Expand(line)));
    }
  }

 private:
  std::string Choose(std::string line) const {
    for (size_t start = 0; (start = line.find("[[")) != std::string::npos;) {
      const size_t length = line.find("]]", start) - start;
      const std::pair<std::string, std::string> both =
          absl::StrSplit(line.substr(start + 2, length - 2), "; ");
      line.replace(start, length + 2, is_f64_ ? both.second : both.first);
    }
    return line;
  }

  std::string Expand(std::string_view line) const {
    const bool is_table = absl::ConsumePrefix(&line, "table ");
    if (!is_table && !absl::ConsumePrefix(&line, "series ")) return std::string(line);
    const Parts sides = absl::StrSplit(line, " = ");
    const std::vector<std::string_view> items =
        absl::StrSplit(sides.second.substr(0, is_f64_ ? line.size() : sides.second.find('|')),
                       absl::ByAnyChar(", |"), absl::SkipEmpty());
    if (is_table)
      return absl::Substitute(dialect_.table, sides.first, items.size(),
                              absl::StrJoin(items, ", "));
    // One step to a line, since parsers limit how deep brackets go.
    const Parts names = absl::StrSplit(sides.first, absl::ByAnyChar("()"));
    std::string steps =
        absl::StrCat("let real ", names.first, " = ", Coefficient(items.back()), ";");
    for (size_t i = items.size() - 1; i-- > 0;) {
      absl::SubstituteAndAppend(&steps, "\n$0 = $1 + $2 * $0;", names.first, Coefficient(items[i]),
                                names.second);
    }
    return steps;
  }

  std::string Rename(std::string_view line) const {
    std::string result;
    ForEachWord(line, [&](std::string_view between, std::string_view word) {
      result += between;
      double value = 0;
      if (const auto known = names_.find(word); known != names_.end()) {
        result += known->second;
      } else if (is_f64_ && IsFloatLiteral(word) &&
                 absl::SimpleAtod(word.substr(0, word.size() - 1), &value)) {
        // NVIDIA's OpenGL does not read every decimal as the nearest f64.
        result += dialect_.is_shader ? Literal(kF64, FloatBits(kF64, value))
                                     : std::string(word.substr(0, word.size() - 1));
      } else {
        result += word;
      }
    });
    return result;
  }

  const Dialect& dialect_;
  const bool is_f64_;
  absl::flat_hash_map<std::string, std::string> names_;
};

}  // namespace

Library::Library(const Dialect& dialect) {
  std::vector<std::string> lines = LinesOf(kIntegersText);
  for (const bool is_f64 : {false, true}) FloatReader(dialect, is_f64).AppendTo(lines);
  std::string name;
  for (const std::string& line : lines) {
    if (line.starts_with("fn ")) name = DefinedName(line);
    functions_[name] += Translate(dialect, line);
  }
  for (const std::string& line : LinesOf(dialect.functions))
    functions_[DefinedName(line)] = line + "\n";
}

std::string Library::DefinitionsFor(std::string_view text) const {
  std::string definitions;
  absl::flat_hash_set<std::string_view> seen;
  const auto add = [&](const auto& again, std::string_view user) -> void {
    ForEachWord(user, [&](std::string_view, std::string_view word) {
      const auto function = functions_.find(word);
      if (function == functions_.end() || !seen.insert(word).second) return;
      again(again, function->second);
      definitions += function->second;
    });
  };
  add(add, text);
  return definitions;
}

}  // namespace acceld::compile::tensor

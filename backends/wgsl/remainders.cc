#include "backends/wgsl/remainders.h"

#include <algorithm>
#include <array>
#include <cstddef>
#include <utility>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/substitute.h"
#include "backends/shaders/tokens.h"
#include "base/api/errors.h"

namespace acceld::backend::wgsl {
namespace {

// With $0 the width of a vector, and $1 its type.
constexpr std::string_view kRemainderFunction =
    "\nfn acceld_remainder$0(a: $1, b: $1) -> $1 {"
    " return select(a - b * (a / b), $1(), b == $1()); }";

using shaders::Replacement;

// In tokens. `end` is past the right operand.
struct Remainder {
  size_t start;
  size_t sign;
  size_t end;
  bool assigns;
};

class RemainderFinder {
 public:
  explicit RemainderFinder(std::string_view text)
      : tokens_(shaders::Tokenize(text)), partners_(tokens_.size(), kNone) {
    std::vector<size_t> open;
    for (size_t at = 0; at < tokens_.size(); ++at) {
      const bool in_template = !open.empty() && Is(open.back(), "<");
      if (Is(at, "([") || (Is(at, "<") && TakesTemplate(Token(at - 1)))) {
        open.push_back(at);
      } else if (!open.empty() && Is(at, in_template ? ">" : ")]")) {
        partners_[at] = open.back();
        partners_[open.back()] = at;
        open.pop_back();
      }
    }
  }

  // Leaves out those whose right operand shows that they are unsigned.
  std::vector<Remainder> Find() const {
    std::vector<Remainder> found;
    for (size_t at = 0; at < tokens_.size(); ++at) {
      if (!Is(at, "%")) continue;
      const bool assigns = Is(at + 1, "=");
      const std::string_view right = Token(at + (assigns ? 2 : 1));
      if (right == "u32" || (right.ends_with('u') && absl::ascii_isdigit(right[0]))) continue;
      size_t start = OperandBefore(at);
      while (Is(start - 1, "*/%")) start = OperandBefore(start - 1);
      found.push_back({start, at, assigns ? StatementEnd(at) : PastOperand(at + 1), assigns});
    }
    return found;
  }

  // For a vector of that width, whose other operand may be a scalar.
  std::array<Replacement, 3> CallFor(const Remainder& remainder, int width) const {
    const auto [start, sign, end, assigns] = remainder;
    const std::string widen = width == 1 ? "(" : absl::StrCat("vec", width, "(");
    std::string call;
    for (size_t at = start; assigns && at <= sign; ++at)
      absl::StrAppend(&call, at == sign ? "=" : tokens_[at], " ");
    absl::StrAppend(&call, " acceld_remainder", width, "(", widen);
    return {{{tokens_[start].substr(0, 0), call},
             {shaders::Spanned({&tokens_[sign], assigns ? 2U : 1U}), "), " + widen},
             {tokens_[end - 1].substr(tokens_[end - 1].size()), "))"}}};
  }

  // The target is copied as it is.
  bool TargetHasWork(const Remainder& remainder) const {
    for (size_t at = remainder.start + 1; remainder.assigns && at < remainder.sign; ++at) {
      const bool converts = Token(at - 1) == "i32" || Token(at - 1) == "u32";
      if (Is(at, "%") || (Is(at, "(") && IsWord(at - 1) && !converts)) return true;
    }
    return false;
  }

 private:
  static constexpr size_t kNone = std::string_view::npos;

  static bool TakesTemplate(std::string_view word) {
    return word == "vec2" || word == "vec3" || word == "vec4" || word == "array" ||
           word == "bitcast";
  }

  // Empty before the first and after the last.
  std::string_view Token(size_t at) const { return at < tokens_.size() ? tokens_[at] : ""; }
  bool Is(size_t at, std::string_view signs) const {
    return Token(at).size() == 1 && absl::StrContains(signs, Token(at));
  }
  bool Opens(size_t at) const { return Is(at, "([<") && partners_[at] != kNone; }
  bool Closes(size_t at) const { return Is(at, ")]>") && partners_[at] != kNone; }
  bool IsWord(size_t at) const {
    constexpr auto kBeforeExpression = std::to_array<std::string_view>(
        {"return", "if", "while", "switch", "case", "const_assert"});
    const std::string_view token = Token(at);
    return !token.empty() && (token[0] == '_' || !absl::ascii_ispunct(token[0])) &&
           std::ranges::count(kBeforeExpression, token) == 0;
  }
  bool EndsOperand(size_t at) const { return IsWord(at) || Closes(at); }

  size_t OperandBefore(size_t at) const {
    while (EndsOperand(at - 1)) {
      const bool is_word = IsWord(--at);
      if (!is_word) at = partners_[at];
      if (is_word && !Is(at - 1, ".")) break;
      if (is_word) --at;
    }
    while (Is(at - 1, "-~*") && !EndsOperand(at - 2)) --at;
    return at;
  }

  size_t PastOperand(size_t at) const {
    while (Is(at, "-~*&")) ++at;
    if (IsWord(at)) ++at;
    while (Opens(at) || Is(at, ".")) at = Opens(at) ? partners_[at] + 1 : at + 2;
    return std::min(at, tokens_.size());
  }

  size_t StatementEnd(size_t at) const {
    while (at < tokens_.size() && !Is(at, ";)")) at = (Opens(at) ? partners_[at] : at) + 1;
    return at;
  }

  const std::vector<std::string_view> tokens_;
  // The other bracket of each pair.
  std::vector<size_t> partners_;
};

std::string WithCalls(std::string_view text, std::vector<Replacement> calls) {
  std::string result = shaders::ApplyReplacements(text, std::move(calls));
  absl::SubstituteAndAppend(&result, kRemainderFunction, 1, "i32");
  for (const int width : {2, 3, 4})
    absl::SubstituteAndAppend(&result, kRemainderFunction, width,
                              absl::StrCat("vec", width, "<i32>"));
  return result;
}

}  // namespace

absl::StatusOr<std::string> ExpandRemainders(std::string_view text,
                                             absl::FunctionRef<bool(std::string_view)> compiles) {
  const RemainderFinder finder(text);
  std::vector<Replacement> starts;
  std::vector<Replacement> signs;
  std::vector<Replacement> ends;
  for (const Remainder& remainder : finder.Find()) {
    for (const int width : {1, 2, 3, 4}) {
      const auto [start, sign, end] = finder.CallFor(remainder, width);
      if (!compiles(WithCalls(text, {start, sign, end}))) continue;
      if (finder.TargetHasWork(remainder))
        return Unsupported("the target of a signed %= has a call or a %; put its index in a `let`");
      starts.push_back(start);
      signs.push_back(sign);
      ends.push_back(end);
      break;
    }
  }
  if (starts.empty()) return std::string(text);
  // In a % b % c the later call begins first, and the earlier one ends before the later sign.
  ends.insert(ends.end(), starts.rbegin(), starts.rend());
  ends.insert(ends.end(), signs.begin(), signs.end());
  return WithCalls(text, std::move(ends));
}

}  // namespace acceld::backend::wgsl

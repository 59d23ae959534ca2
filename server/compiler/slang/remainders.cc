#include "server/compiler/slang/remainders.h"

#include <cstddef>
#include <optional>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/substitute.h"
#include "backends/shaders/tokens.h"

namespace acceld::compile::slang {
namespace {

// Macros serve every type, and keep a constant expression constant. Slang gives each of its own
// names a suffix, so none is `mod`.
constexpr std::string_view kRemainderMacros =
    "#define acceld_remainder(a, b) ((a) - (b) * ((a) / (b)))\n"
    "#define mod(a, b) ((a) - (b) * trunc((a) / (b)))\n";

// With $0 the width of a vector.
constexpr std::string_view kRemainderFunctions =
    "int$0 acceld_remainder(int$0 a, int$0 b) { return a % b; }\n"
    "uint$0 acceld_remainder(uint$0 a, uint$0 b) { return a % b; }\n"
    "float$0 acceld_remainder(float$0 a, float$0 b) { return a - b * trunc(a / b); }\n";

class RemainderRewriter {
 public:
  explicit RemainderRewriter(std::string_view code) : code_(code) {}

  std::string Rewrite() {
    size_t string_end = 0;
    for (const std::string_view token : backend::shaders::Tokenize(code_)) {
      const size_t at = token.data() - code_.data();
      if (at < string_end) continue;
      if (token == "\"") string_end = code_.find_first_of("\"\n", at + 1) + 1;
      Add(token, at);
    }
    return backend::shaders::ApplyReplacements(code_, std::move(edits_));
  }

 private:
  // A chain of `*`, `/` and `%`, all of which is the left operand of the next.
  struct Term {
    std::optional<size_t> start;
    bool in_remainder = false;
  };

  void Add(std::string_view token, size_t at) {
    const bool after_operand = std::exchange(after_operand_, false);
    const bool is_word = absl::ascii_isalnum(token[0]) || token[0] == '_';
    const bool opens = token == "(" || token == "[";
    if (token == "*" || token == "/" || token == "%") {
      EndOperand(at);
      if (token != "%" || !terms_.back().start) return;
      edits_.push_back({code_.substr(terms_.back().start.value_or(at), 0), "acceld_remainder("});
      edits_.push_back({token, ","});
      terms_.back().in_remainder = true;
    } else if (token == ")" || token == "]") {
      EndOperand(at);
      if (terms_.size() > 1) terms_.pop_back();
      after_operand_ = true;
    } else if ((is_word && token != "return") || opens || token == "." ||
               (!after_operand && token.find_first_of("+-~!") == 0)) {
      if (!terms_.back().start) terms_.back().start = at;
      if (opens) terms_.emplace_back();
      after_operand_ = is_word;
    } else {
      EndOperand(at);
      terms_.back().start.reset();
    }
  }

  void EndOperand(size_t at) {
    if (std::exchange(terms_.back().in_remainder, false))
      edits_.push_back({code_.substr(at, 0), ")"});
  }

  const std::string_view code_;
  std::vector<backend::shaders::Replacement> edits_;
  // One for each open bracket.
  std::vector<Term> terms_{1};
  bool after_operand_ = false;
};

}  // namespace

void TruncateRemainders(v1::KernelFormat target, std::string& code) {
  code = RemainderRewriter(code).Rewrite();
  if (target == v1::KERNEL_FORMAT_GLSL) {
    code.insert(code.find('\n', code.find("#version")) + 1, kRemainderMacros);
    return;
  }
  for (const char* width : {"", "2", "3", "4"})
    code.insert(0, absl::Substitute(kRemainderFunctions, width));
}

}  // namespace acceld::compile::slang

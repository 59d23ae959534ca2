#include "client/cli/python_literal.h"

#include <cstddef>

#include "absl/strings/ascii.h"
#include "absl/strings/strip.h"

namespace acceld::cli {
namespace {

constexpr int kMaxNesting = 100;

class LiteralParser {
 public:
  using enum PythonLiteral::Kind;

  explicit LiteralParser(std::string_view text) : rest_(text) {}

  bool Read(PythonLiteral& value, int depth) {
    if (depth > kMaxNesting) return false;
    if (Take("(")) return ReadItems(value, kTuple, ")", depth);
    if (Take("[")) return ReadItems(value, kList, "]", depth);
    if (Take("{")) return ReadItems(value, kDict, "}", depth);
    // Python 2 marks some strings with a u.
    if (Take("'") || Take("u'")) return ReadString(value, '\'');
    if (Take("\"") || Take("u\"")) return ReadString(value, '"');
    size_t size = 0;
    while (size < rest_.size() && absl::ascii_isalnum(rest_[size])) ++size;
    value.text = rest_.substr(0, size);
    rest_.remove_prefix(size);
    return size > 0;
  }

  bool AtEnd() const { return absl::StripAsciiWhitespace(rest_).empty(); }

 private:
  bool Take(std::string_view token) {
    rest_ = absl::StripLeadingAsciiWhitespace(rest_);
    return absl::ConsumePrefix(&rest_, token);
  }

  bool ReadString(PythonLiteral& value, char quote) {
    size_t size = 0;
    while (size < rest_.size() && rest_[size] != quote) size += rest_[size] == '\\' ? 2 : 1;
    if (size >= rest_.size()) return false;
    value = {.kind = kString, .text = rest_.substr(0, size)};
    rest_.remove_prefix(size + 1);
    return true;
  }

  bool ReadItems(PythonLiteral& value, PythonLiteral::Kind kind, std::string_view end, int depth) {
    value.kind = kind;
    while (!Take(end)) {
      if (!Read(value.items.emplace_back(), depth + 1)) return false;
      if (kind == kDict && !(Take(":") && Read(value.items.emplace_back(), depth + 1)))
        return false;
      if (!Take(",")) return Take(end);
    }
    return true;
  }

  std::string_view rest_;
};

}  // namespace

std::optional<PythonLiteral> PythonLiteral::Parse(std::string_view text) {
  LiteralParser parser(text);
  PythonLiteral value;
  if (!parser.Read(value, 0) || !parser.AtEnd()) return std::nullopt;
  return value;
}

const PythonLiteral* PythonLiteral::Find(std::string_view key) const {
  for (size_t i = 0; kind == Kind::kDict && i < items.size(); i += 2) {
    if (items[i].text == key) return &items[i + 1];
  }
  return nullptr;
}

}  // namespace acceld::cli

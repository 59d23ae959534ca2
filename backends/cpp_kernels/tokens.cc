#include "backends/cpp_kernels/tokens.h"

#include <algorithm>
#include <cstddef>

#include "absl/strings/ascii.h"

namespace acceld::backend {
namespace {

// Up to and with the first `end` that no backslash escapes. Nothing goes past its line.
size_t LengthUntil(std::string_view text, char end) {
  size_t at = 1;
  for (; at < text.size() && text[at] != end && text[at] != '\n'; ++at) {
    if (text[at] == '\\') at += text.substr(at + 1, 2) == "\r\n" ? 2 : 1;
  }
  return std::min(at + 1, text.size());
}

size_t TokenLength(std::string_view text, Directives directives) {
  if (text[0] == '"' || text[0] == '\'') return LengthUntil(text, text[0]);
  if (text[0] == '#' && directives == Directives::kWhole) return LengthUntil(text, '\n');
  // A number may have apostrophes between its digits.
  const bool is_number = absl::ascii_isdigit(text[0]);
  const auto goes_on = [&](char c) { return IsInWord(c) || (is_number && c == '\''); };
  return std::max<size_t>(std::ranges::find_if_not(text, goes_on) - text.begin(), 1);
}

}  // namespace

bool IsInWord(char c) { return absl::ascii_isalnum(c) || c == '_'; }

std::string_view NextToken(std::string_view& text, Directives directives) {
  while (!(text = absl::StripLeadingAsciiWhitespace(text)).empty()) {
    if (text.starts_with("//")) {
      text.remove_prefix(LengthUntil(text, '\n'));
    } else if (text.starts_with("/*")) {
      text.remove_prefix(std::min(text.find("*/", 2), text.size() - 2) + 2);
    } else {
      const std::string_view token = text.substr(0, TokenLength(text, directives));
      text.remove_prefix(token.size());
      return token;
    }
  }
  return {};
}

}  // namespace acceld::backend

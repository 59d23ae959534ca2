#include "backends/shaders/tokens.h"

#include <algorithm>
#include <cstddef>

#include "absl/strings/ascii.h"

namespace acceld::backend::shaders {
namespace {

// WGSL's comments nest.
size_t CommentLength(std::string_view text) {
  size_t at = 2;
  for (int depth = 1; depth > 0 && at < text.size();) {
    const std::string_view pair = text.substr(at, 2);
    const int change = static_cast<int>(pair == "/*") - static_cast<int>(pair == "*/");
    depth += change;
    at += change == 0 ? 1 : 2;
  }
  return at;
}

size_t TokenLength(std::string_view text) {
  const bool number = absl::ascii_isdigit(text[0]);
  const auto continues = [number](char c) {
    return absl::ascii_isalnum(c) || c == '_' || !absl::ascii_isascii(c) || (number && c == '.');
  };
  return std::max<size_t>(std::ranges::find_if_not(text, continues) - text.begin(), 1);
}

}  // namespace

std::vector<std::string_view> Tokenize(std::string_view text) {
  std::vector<std::string_view> tokens;
  while (!(text = absl::StripLeadingAsciiWhitespace(text)).empty()) {
    size_t length = 0;
    if (text.starts_with("//") || text.starts_with('#')) {
      length = text.find_first_of("\r\n");
    } else if (text.starts_with("/*")) {
      length = CommentLength(text);
    } else {
      length = TokenLength(text);
      tokens.push_back(text.substr(0, length));
    }
    text.remove_prefix(std::min(length, text.size()));
  }
  return tokens;
}

std::string_view Spanned(Tokens tokens) {
  if (tokens.empty()) return {};
  return {tokens.front().begin(), tokens.back().end()};
}

bool HasToken(Tokens tokens, std::string_view wanted) {
  return std::ranges::find(tokens, wanted) != tokens.end();
}

size_t Closing(Tokens tokens, size_t open) {
  int depth = 0;
  for (size_t at = open; at < tokens.size(); ++at) {
    const char sign = tokens[at][0];
    depth += static_cast<int>(sign == '(' || sign == '[' || sign == '{') -
             static_cast<int>(sign == ')' || sign == ']' || sign == '}');
    if (depth <= 0) return at;
  }
  return tokens.size();
}

size_t PastBrackets(Tokens tokens, size_t open) {
  return std::min(Closing(tokens, open) + 1, tokens.size());
}

size_t FindOutside(Tokens tokens, std::string_view signs) {
  size_t at = 0;
  while (at < tokens.size() && signs.find(tokens[at][0]) == signs.npos)
    at = PastBrackets(tokens, at);
  return at;
}

std::string ApplyReplacements(std::string_view text, std::vector<Replacement> replacements) {
  std::ranges::stable_sort(replacements, {}, [](const auto& each) { return each.part.data(); });
  std::string result;
  auto copied = text.begin();
  for (const auto& [part, added] : replacements) {
    result.append(copied, part.begin()).append(added).append(std::ranges::count(part, '\n'), '\n');
    copied = part.end();
  }
  return result.append(copied, text.end());
}

}  // namespace acceld::backend::shaders

#include "backends/shaders/tokens.h"

#include <algorithm>
#include <cstddef>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"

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

std::string ApplyReplacements(std::string_view text, std::vector<Replacement> replacements) {
  std::ranges::stable_sort(replacements, {}, &Replacement::at);
  std::string result;
  size_t copied = 0;
  for (const auto& [at, removed, added] : replacements) {
    absl::StrAppend(&result, text.substr(copied, at - copied), added);
    copied = at + removed;
  }
  return result.append(text.substr(copied));
}

}  // namespace acceld::backend::shaders

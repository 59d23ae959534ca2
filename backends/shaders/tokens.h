// Splits a shader's source, far enough to find its declarations and to edit it. The source need
// not be valid. Thread-safe.
#pragma once

#include <cstddef>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace acceld::backend::shaders {

using Tokens = std::span<const std::string_view>;

// Views into `text`: words, numbers and single signs. Comments and directives are left out.
std::vector<std::string_view> Tokenize(std::string_view text);

// The source's own text from the first token to the last.
std::string_view Spanned(Tokens tokens);

bool HasToken(Tokens tokens, std::string_view wanted);

// Each of these three returns an index, or else the number of tokens.
// Of the token that closes the bracket at `open`. That is `open` itself if it is no bracket.
size_t Closing(Tokens tokens, size_t open);
// Of the token after that.
size_t PastBrackets(Tokens tokens, size_t open);
// Of the first token that is one of `signs` and in no bracket.
size_t FindOutside(Tokens tokens, std::string_view signs);

struct Replacement {
  // A view into the source. An empty one is a place at which to insert.
  std::string_view part;
  std::string text;
};

// They must not overlap. Of those at one place, the earlier in the list comes first. The lines that
// follow a part keep their numbers.
std::string ApplyReplacements(std::string_view text, std::vector<Replacement> replacements);

}  // namespace acceld::backend::shaders

// Splits WGSL, or preprocessed GLSL, far enough to find its declarations and to edit it.
// Thread-safe.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

namespace acceld::backend::shaders {

// Views into `text`: words, numbers and single signs. Comments and directives are left out.
std::vector<std::string_view> Tokenize(std::string_view text);

struct Replacement {
  size_t at;
  size_t removed;
  std::string text;
};

// They must not overlap. Of those at one place, the earlier in the list comes first.
std::string ApplyReplacements(std::string_view text, std::vector<Replacement> replacements);

}  // namespace acceld::backend::shaders

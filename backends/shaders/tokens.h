// Splits WGSL, or preprocessed GLSL, far enough to find its declarations. Thread-safe.
#pragma once

#include <string_view>
#include <vector>

namespace acceld::backend::shaders {

// Views into `text`: words, numbers and single signs. Comments and directives are left out.
std::vector<std::string_view> Tokenize(std::string_view text);

}  // namespace acceld::backend::shaders

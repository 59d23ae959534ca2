// Slang's `%` has the sign of the dividend, as in C. For GLSL it writes `mod`, which has the sign
// of the divisor, or `%`, which is undefined for negative integers. Thread-safe.
#pragma once

#include <string>

namespace acceld::compile::slang {

// Rewrites both in GLSL that Slang has written.
void TruncateRemainders(std::string& glsl);

}  // namespace acceld::compile::slang

// Splits C++ into tokens, well enough for guesses about it. Any text is safe to pass. Thread-safe.
#pragma once

#include <cstdint>
#include <string_view>

namespace acceld::backend {

bool IsInWord(char c);

enum class Directives : uint8_t { kWhole, kSplit };

// Takes the next word, literal, sign or directive off `text`, or nothing at its end. It passes over
// comments.
std::string_view NextToken(std::string_view& text, Directives directives = Directives::kWhole);

}  // namespace acceld::backend

// Reads the Python literals that the header of an .npy file has. Thread-safe.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

namespace acceld::cli {

struct PythonLiteral {
  enum class Kind : uint8_t { kWord, kString, kTuple, kList, kDict };

  // Unset unless `text` is one literal, which the result then points into.
  static std::optional<PythonLiteral> Parse(std::string_view text);

  // The value of a dict's key, or null.
  const PythonLiteral* Find(std::string_view key) const;

  Kind kind = Kind::kWord;
  // A word is a number or a name, such as True. A string has no quotes, but keeps its escapes.
  std::string_view text;
  // Those of a dict are its keys and values in turn.
  std::vector<PythonLiteral> items;
};

}  // namespace acceld::cli

// Rows of text in aligned columns.
#pragma once

#include <algorithm>
#include <cstddef>
#include <string>
#include <vector>

#include "absl/strings/ascii.h"

namespace acceld {

// Every row has as many cells as the first.
using Table = std::vector<std::vector<std::string>>;

inline std::string FormatTable(const Table& table) {
  std::vector<size_t> widths(table.front().size());
  for (const auto& row : table) {
    for (size_t i = 0; i < row.size(); ++i) widths[i] = std::max(widths[i], row[i].size());
  }
  std::string text;
  for (const auto& row : table) {
    std::string line;
    for (size_t i = 0; i < row.size(); ++i)
      line.append(row[i]).append(widths[i] + 2 - row[i].size(), ' ');
    text.append(absl::StripTrailingAsciiWhitespace(line)).append("\n");
  }
  return text;
}

}  // namespace acceld

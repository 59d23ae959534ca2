// The files that hold a kernel's arguments: an .npy file under any name, or else raw bytes.
// Thread-safe.
#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "client/cli/npy.h"

namespace acceld::cli {

struct ArrayFile {
  // Unless the user has asked to `reinterpret` the bytes, it refuses an archive, and an array of
  // what no kernel has a type for.
  static absl::StatusOr<ArrayFile> Read(const std::string& path, bool reinterpret);

  size_t header_size() const { return layout ? layout->header_size : 0; }
  std::string_view data() const { return std::string_view(contents).substr(header_size()); }

  // The header as it was, and then the data in a kernel's order.
  std::string contents;
  // Unset for a raw file.
  std::optional<NpyLayout> layout;
};

bool HasNpyName(std::string_view path);
bool HasArchiveName(std::string_view path);

}  // namespace acceld::cli

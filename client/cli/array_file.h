// Arrays in files: NumPy's .npy format, or raw bytes for any other ending. Thread-safe.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "acceld/v1/device.pb.h"

namespace acceld::cli {

struct ArrayFile {
  std::string_view data() const { return std::string_view(contents).substr(header_size); }

  std::string contents;
  // 0 for a raw file.
  size_t header_size = 0;
};

bool IsNpy(std::string_view path);

// Refuses an .npy file whose bytes a kernel would misread: column-major, big-endian or truncated.
absl::StatusOr<ArrayFile> ReadArrayFile(const std::string& path);
// The size of the header of `contents`, an .npy file.
absl::StatusOr<size_t> CheckNpy(std::string_view contents);
absl::StatusOr<std::string> NpyHeader(v1::NumberFormat format, const std::vector<uint64_t>& shape);

}  // namespace acceld::cli

// PNG files, and their pixels as an image's texels. No colour is converted, whatever gamma or
// profile a file names. Thread-safe.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "acceld/v1/image.pb.h"

namespace acceld::cli {

struct Picture {
  static absl::StatusOr<Picture> FromPng(std::string_view file);
  static absl::StatusOr<Picture> FromTexels(uint32_t width, uint32_t height, v1::ImageFormat format,
                                            std::string_view texels);

  absl::StatusOr<std::string> ToPng() const;
  // Floats go from 0 to 1, and integers keep the file's values.
  absl::StatusOr<std::string> ToTexels(v1::ImageFormat format) const;

  uint32_t width = 0;
  uint32_t height = 0;
  // Of a sample: 8 or 16.
  int bits = 8;
  // Red, green, blue and alpha for each pixel, row by row.
  std::vector<uint16_t> samples;
};

bool HasPngName(std::string_view path);

}  // namespace acceld::cli

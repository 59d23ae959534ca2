// NumPy's .npy format. Thread-safe.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "acceld/v1/device.pb.h"

namespace acceld::cli {

// A dtype, or a field of a record.
struct NpyElement {
  // Of one, in bytes.
  uint64_t size = 0;
  // A field may be an array.
  uint64_t count = 1;
  // Where it is made of big-endian numbers, their size. Otherwise 0.
  uint64_t swapped_size = 0;
  // Of a record, with its padding, in order.
  std::vector<NpyElement> fields;
};

struct NpyLayout {
  // `contents` is the whole file, whose size must be the one that the header gives.
  static absl::StatusOr<NpyLayout> Parse(std::string_view contents);

  // Convert the data between the file's order and a kernel's: little-endian, and row by row.
  void ToKernelOrder(std::span<char> data) const;
  void ToFileOrder(std::span<char> data) const;

  size_t header_size = 0;
  // Such as "<f4". Empty for a record.
  std::string dtype;
  // A complex number is a pair of its parts. Unspecified for what the API has no format for.
  v1::NumberFormat format = v1::NUMBER_FORMAT_UNSPECIFIED;
  NpyElement element;
  std::vector<uint64_t> shape;
  bool fortran_order = false;
};

bool BeginsAsNpy(std::string_view contents);
absl::StatusOr<std::string> NpyHeader(v1::NumberFormat format, const std::vector<uint64_t>& shape);

}  // namespace acceld::cli

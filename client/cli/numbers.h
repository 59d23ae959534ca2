// The numbers that `accelctl run` passes by value. Each keeps its value or is refused. Thread-safe.
#pragma once

#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "acceld/program.h"
#include "acceld/v1/device.pb.h"

namespace acceld::cli {

struct Value {
  // "3", or "0.5,1.5". A fraction is rounded to the nearest number of that format.
  static absl::StatusOr<Value> Parse(v1::NumberFormat format, std::string_view text);

  // Whether the API has a field for it. The daemon then converts or refuses it.
  bool TravelsTyped() const;
  // For any other: whether a parameter of `wanted` would read the same numbers from the bytes.
  absl::Status CheckReadAs(v1::NumberFormat wanted, std::string_view parameter_name) const;
  Argument ToArgument() const;

  // Unspecified for plain bytes.
  v1::NumberFormat format = v1::NUMBER_FORMAT_UNSPECIFIED;
  std::string bytes;
};

}  // namespace acceld::cli

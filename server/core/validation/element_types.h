// Which numbers a kernel may be given for those that it declares. Thread-safe.
#pragma once

#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "acceld/v1/device.pb.h"

namespace acceld::core {

// For a buffer that holds `given`, and the pointer or binding `name` to `declared`.
absl::Status CheckElements(v1::NumberFormat given, v1::NumberFormat declared,
                           std::string_view name);

// The bytes of the number `value`, of format `given`, as a scalar of format `declared`. Empty if
// that would change the number, or its kind.
std::string ConvertScalar(std::string_view value, v1::NumberFormat given,
                          v1::NumberFormat declared);

// Whether the numbers, or what else unspecified stands for, could be addresses.
bool MayHoldAddresses(v1::NumberFormat format);

}  // namespace acceld::core

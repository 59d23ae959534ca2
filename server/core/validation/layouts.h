// Checks that the elements of strided layouts lie within their ranges, and fills in their defaults.
// Thread-safe.
#pragma once

#include <cstdint>
#include <span>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "absl/numeric/int128.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "acceld/v1/command.pb.h"
#include "server/protocol/wire.h"

namespace acceld::core {

// Checks that a range lies within a buffer that has a usage.
using RangeResolver =
    absl::FunctionRef<absl::StatusOr<wire::Range>(const v1::BufferRange&, v1::BufferUsage)>;

// The ranges that these return reach only as far as the elements.
absl::StatusOr<wire::StridedCopy> CheckStridedCopy(const v1::StridedCopy& copy,
                                                   RangeResolver resolve);

// Leaves the parameter offset to the caller.
absl::StatusOr<wire::MapPatch> CheckTensorMap(const v1::TensorMap& map, RangeResolver resolve);

// Each is at most 2^32 long, so a few times their strides fit in 128 bits.
struct Axis {
  uint64_t length;
  uint64_t stride;
};

// Cuts `range` to the elements that `axes` reach. Strides count `unit` bytes.
absl::Status Fit(wire::Range& range, std::span<const Axis> axes, uint64_t last_bytes,
                 uint64_t unit = 1);
absl::Status CheckAligned(std::string_view what, uint64_t value, uint64_t multiple);
absl::Status CheckBetween(std::string_view what, absl::uint128 value, absl::uint128 least,
                          absl::uint128 most);
absl::Status CheckDisjoint(const wire::Range& first, const wire::Range& second);

}  // namespace acceld::core

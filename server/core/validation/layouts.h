// Checks that the elements of strided copies, tensor maps and matrix products lie within their
// ranges, and fills in their defaults. Thread-safe.
#pragma once

#include "absl/functional/function_ref.h"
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
absl::StatusOr<wire::Gemm> CheckGemm(const v1::Gemm& gemm, RangeResolver resolve);
// Leaves the parameter offset to the caller.
absl::StatusOr<wire::MapPatch> CheckTensorMap(const v1::TensorMap& map, RangeResolver resolve);

absl::Status CheckDisjoint(const wire::Range& first, const wire::Range& second);

}  // namespace acceld::core

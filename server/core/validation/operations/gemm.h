// Checks that a matrix product's elements lie within their ranges, and fills in its defaults.
// Thread-safe.
#pragma once

#include "absl/status/statusor.h"
#include "acceld/v1/command.pb.h"
#include "server/core/validation/layouts.h"
#include "server/protocol/wire.h"

namespace acceld::core {

// The ranges that it returns reach only as far as the elements.
absl::StatusOr<wire::Gemm> CheckGemm(const v1::Gemm& gemm, RangeResolver resolve);

}  // namespace acceld::core

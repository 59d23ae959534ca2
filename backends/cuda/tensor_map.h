// Descriptors for the tensor memory accelerator.
#pragma once

#include <array>
#include <cstdint>

#include "absl/status/statusor.h"
#include "backends/cuda/api.h"
#include "base/api/shapes.h"

namespace acceld::backend::cuda {

absl::StatusOr<std::array<char, TensorShape::kBytes>> EncodeTiled(const Api& api, uint64_t address,
                                                                  const TensorShape& shape);

}  // namespace acceld::backend::cuda

// Writes the kernel for a step, in any dialect. Its buffers are those of BuffersOf. Thread-safe.
#pragma once

#include <cstdint>
#include <optional>

#include "acceld/v1/device.pb.h"
#include "server/compiler/tensor/emit/dialect.h"
#include "server/compiler/tensor/emit/writer.h"
#include "server/compiler/tensor/plan/plan.h"

namespace acceld::compile::tensor {

// Its first words are for Workload::Describe to fill in.
Source EmitFused(const Fused& fused, const Dialect& dialect, uint32_t max_threads);

struct Tiled {
  Source source;
  int64_t groups = 0;
  uint32_t threads = 0;
  // Beside what the kernel declares.
  uint32_t shared_bytes = 0;
};

Tiled EmitProduct(const Product& product, const Dialect& dialect, const v1::DeviceLimits& limits,
                  uint32_t max_threads);
// Nothing unless the device has cooperative matrices for it.
std::optional<Tiled> EmitCooperative(const Product& product, const Dialect& dialect,
                                     const v1::Device& device);
// In CUDA only.
Tiled EmitAttention(const Attention& attention, const Dialect& dialect);

}  // namespace acceld::compile::tensor

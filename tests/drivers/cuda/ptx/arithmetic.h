// What PTX's instructions compute. A value is the low bits of a 64-bit word, and the rest may be
// anything. Thread-safe.
#pragma once

#include <array>
#include <cstdint>

#include "tests/drivers/cuda/ptx/module.h"

namespace acceld::test::cuda::ptx {

using Inputs = std::array<uint64_t, 4>;

// With the sign of a signed integer, and with zeros for any other type.
inline uint64_t Extend(uint64_t value, Type type) {
  const int unused = (64 - type.bits * (type.pair ? 2 : 1)) & 63;
  if (type.kind == Type::kSigned) return static_cast<int64_t>(value << unused) >> unused;
  return value << unused >> unused;
}

double ToDouble(uint64_t bits, Type type);
uint64_t FromDouble(double value, Type type);

// For an operation up to Op::kXor. `carry` is the thread's carry flag.
uint64_t Compute(const Instruction& instruction, const Inputs& inputs, bool& carry);
// What an atomic operation or a reduction leaves of `old`. Only a swap uses `other`.
uint64_t Combine(const Instruction& instruction, uint64_t old, uint64_t value, uint64_t other);

}  // namespace acceld::test::cuda::ptx

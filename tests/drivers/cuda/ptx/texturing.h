// The instructions on textures and surfaces. Cubes have seams, and filters have a float's
// precision.
#pragma once

#include <cuda.h>

#include <cstdint>
#include <span>

#include "tests/drivers/cuda/ptx/module.h"

namespace acceld::test::cuda::ptx {

// `values` has one for each operand, and gets the results in their places. Returns the fault, if
// there is one.
CUresult RunImageInstruction(const Instruction& instruction, std::span<uint64_t> values);

}  // namespace acceld::test::cuda::ptx

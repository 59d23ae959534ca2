// Runs a kernel's PTX on the calling thread, one workgroup after another.
//
// It has the instructions of ordinary kernels: arithmetic, memory, atomics, calls, barriers, warp
// shuffles and votes, textures, surfaces, printf and assert. It has no matrix instructions,
// asynchronous copies or malloc, and workgroups cannot wait for each other. It checks every access
// against the driver's allocations.
#pragma once

#include <cuda.h>

#include <array>
#include <cstdint>
#include <string>

#include "tests/drivers/cuda/ptx/module.h"

namespace acceld::test::cuda::ptx {

struct Launch {
  std::array<uint32_t, 3> grid;
  std::array<uint32_t, 3> block;
  uint32_t shared_bytes;
  std::string parameters;
};

// Returns the error of the kernel's fault, if it has one.
CUresult Run(CUctx_st& context, const Module& module, const Function& kernel, const Launch& launch);

}  // namespace acceld::test::cuda::ptx

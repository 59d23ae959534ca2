// The same test kernels in each device's language. All have workgroups of kBlock threads.
//
//   saxpy(x, y, float a, uint n)          y[i] += a * x[i]
//   coordinates(out)                      each thread's global x + 100 y + 10000 z; block 4x4x4
//   group_sum(values, sums)               one sum a workgroup, through workgroup memory
//   histogram(values, bins, uint n)       counts values % 16, with atomics
//   scan_step(from, to, uint n, uint d)   to[i] = from[i] + from[i - d]
//   constant(out)                         out[0] = VALUE, a macro
//   churn(out, uint rounds)               iterates a generator in thread 0, to take time
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "acceld/v1/device.pb.h"
#include "acceld/v1/program.pb.h"

namespace acceld::test {

inline constexpr uint32_t kBlock = 64;

// Nothing for a device that runs no real kernels. The program has only the kernel `name`. Without
// hiprtc, ROCm gets NAME.hsaco from the folder $ACCELD_CODE_OBJECTS.
std::optional<v1::ProgramSource> KernelSource(const v1::Device& device, std::string_view name);

// What churn leaves in out[0], given the value that it found there.
uint32_t Churned(uint32_t value, uint32_t rounds);

}  // namespace acceld::test

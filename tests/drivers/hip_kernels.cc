#include "tests/drivers/hip_kernels.h"

#include <atomic>
#include <barrier>
#include <map>
#include <thread>
#include <tuple>
#include <vector>

#include "base/bytes.h"

namespace acceld::test {
namespace {

struct Index {
  unsigned x, y, z;
};

// NOLINTBEGIN: CUDA chooses these names, and a macro chooses each kernel.
thread_local Index threadIdx, blockIdx, blockDim, gridDim;
thread_local std::barrier<>* workgroup = nullptr;

void __syncthreads() { workgroup->arrive_and_wait(); }
void atomicAdd(unsigned* sum, unsigned value) { std::atomic_ref(*sum) += value; }
#define __global__
#define __shared__ static

#define SAXPY 1
#include "tests/support/kernels.cu"
#undef SAXPY
#define COORDINATES 1
#include "tests/support/kernels.cu"
#undef COORDINATES
#define GROUP_SUM 1
#include "tests/support/kernels.cu"
#undef GROUP_SUM
#define HISTOGRAM 1
#include "tests/support/kernels.cu"
#undef HISTOGRAM
#define SCAN_STEP 1
#include "tests/support/kernels.cu"
#undef SCAN_STEP
#define CHURN 1
#include "tests/support/kernels.cu"
#undef CHURN
#define ACCELD_PROBE 1
#include "tests/support/kernels.cu"
// NOLINTEND

Index Unravel(unsigned flat, const HostKernel::Extent& size) {
  return {flat % size[0], flat / size[0] % size[1], flat / size[0] / size[1]};
}

void RunGrid(const HostKernel::Extent& grid, const HostKernel::Extent& block, bool has_barriers,
             const std::function<void()>& kernel) {
  const unsigned threads = block[0] * block[1] * block[2];
  std::barrier<> barrier(threads);
  const auto run_lane = [&](unsigned thread) {
    workgroup = &barrier;
    gridDim = {grid[0], grid[1], grid[2]};
    blockDim = {block[0], block[1], block[2]};
    threadIdx = Unravel(thread, block);
    for (unsigned group = 0; group < grid[0] * grid[1] * grid[2]; ++group) {
      blockIdx = Unravel(group, grid);
      kernel();
      if (has_barriers) barrier.arrive_and_wait();
    }
  };
  std::vector<std::jthread> lanes;
  for (unsigned thread = 0; thread < threads; ++thread) {
    if (has_barriers) {
      lanes.emplace_back(run_lane, thread);
    } else {
      run_lane(thread);
    }
  }
}

template <typename... Parameters>
HostKernel Wrap(void (*kernel)(Parameters...), bool has_barriers = false) {
  size_t bytes = 0;
  ((bytes = RoundUp(bytes, alignof(Parameters)) + sizeof(Parameters)), ...);
  return {bytes, [=](const auto& grid, const auto& block, std::string_view packed) {
            size_t at = 0;
            const auto take = [&]<typename Value>(Value blank) {
              at = RoundUp(at, alignof(Value)) + sizeof(Value);
              return ReadAt<Value>(packed, at - sizeof(Value)).value_or(blank);
            };
            const std::tuple<Parameters...> arguments{take(Parameters())...};
            RunGrid(grid, block, has_barriers, [&] { std::apply(kernel, arguments); });
          }};
}

}  // namespace

HostKernel HostKernel::Named(std::string_view name) {
  std::map<std::string_view, HostKernel> all = {{"saxpy", Wrap(saxpy)},
                                                {"coordinates", Wrap(coordinates)},
                                                {"group_sum", Wrap(group_sum, true)},
                                                {"histogram", Wrap(histogram)},
                                                {"scan_step", Wrap(scan_step)},
                                                {"churn", Wrap(churn)},
                                                {"acceld_probe", Wrap(acceld_probe)}};
  return all[name];
}

}  // namespace acceld::test

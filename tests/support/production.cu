// Kernels that use what real CUDA code does, and the headers that code for nvcc includes.
#include <assert.h>
#include <cooperative_groups.h>
#include <cooperative_groups/reduce.h>
#include <cuda.h>
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_runtime.h>
#include <float.h>
#include <limits.h>
#include <math.h>
#include <mma.h>
#include <stdio.h>

#include <cstdint>

namespace cg = cooperative_groups;

// c = a b, for 16 x 16 matrices.
template <typename T>
__global__ void tile_product(const T* a, const T* b, float* c) {
  using namespace nvcuda::wmma;
  fragment<matrix_a, 16, 16, 16, T, row_major> left;
  fragment<matrix_b, 16, 16, 16, T, row_major> right;
  fragment<accumulator, 16, 16, 16, float> sum;
  fill_fragment(sum, 0);
  load_matrix_sync(left, a, 16);
  load_matrix_sync(right, b, 16);
  mma_sync(sum, left, right, sum);
  store_matrix_sync(c, sum, 16, mem_row_major);
}

static_assert(INFINITY > FLT_MAX && NAN != NAN && M_PI > 3.14 && INT_MAX == INT32_MAX);

__global__ void warp_max(const float* x, float* out) {
  const auto warp = cg::tiled_partition<32>(cg::this_thread_block());
  *out = cg::reduce(warp, x[threadIdx.x], cg::greater<float>());
}

__global__ void reverse(uint32_t* x, uint32_t n) {
  extern __shared__ uint32_t copy[];
  for (uint32_t i = threadIdx.x; i < n; i += blockDim.x) copy[i] = x[i];
  __syncthreads();
  for (uint32_t i = threadIdx.x; i < n; i += blockDim.x) x[i] = copy[n - 1 - i];
}

// Each workgroup reads the number of the next in its cluster from that one's shared memory.
__device__ void read_neighbour(uint32_t* out) {
  __shared__ uint32_t own;
  const cg::cluster_group cluster = cg::this_cluster();
  own = blockIdx.x;
  cluster.sync();
  out[blockIdx.x] =
      *cluster.map_shared_rank(&own, (cluster.block_rank() + 1) % cluster.num_blocks());
  cluster.sync();
}

__global__ void neighbours(uint32_t* out) { read_neighbour(out); }
__global__ void __cluster_dims__(2, 1, 1) pairs(uint32_t* out) { read_neighbour(out); }

// Each workgroup sees the count of all.
__global__ void count_groups(uint32_t* count, uint32_t* seen) {
  if (threadIdx.x == 0) atomicAdd(count, 1);
  cg::this_grid().sync();
  seen[blockIdx.x] = *count;
}

struct Table {
  uint32_t values[7000];
  uint32_t* out;
};

__global__ void unpack(const __grid_constant__ Table table) {
  for (int i = threadIdx.x; i < 7000; i += blockDim.x) table.out[i] = table.values[i];
}

// Has the accelerator load the tile of 16 x 32 floats at (row, column).
__device__ void load_tile(const CUtensorMap& map, int row, int column, float* out) {
  __shared__ alignas(1024) float tile[16 * 32];
  __shared__ uint64_t arrived;
  const uint32_t target = __cvta_generic_to_shared(tile),
                 barrier = __cvta_generic_to_shared(&arrived);
  asm volatile("mbarrier.init.shared.b64 [%0], 1; fence.proxy.async;" ::"r"(barrier) : "memory");
  asm volatile("mbarrier.arrive.expect_tx.shared.b64 _, [%0], 2048;" ::"r"(barrier) : "memory");
  asm volatile(
      "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes"
      " [%0], [%1, {%2, %3}], [%4];" ::"r"(target),
      "l"(&map), "r"(column), "r"(row), "r"(barrier)
      : "memory");
  for (uint32_t done = 0; !done;) {
    asm volatile(
        "{ .reg .pred p; mbarrier.try_wait.parity.shared.b64 p, [%1], 0; selp.u32 %0, 1, 0, p; }"
        : "=r"(done)
        : "r"(barrier)
        : "memory");
  }
  for (int i = 0; i < 16 * 32; ++i) out[i] = tile[i];
}

__global__ void tile(float* out, const __grid_constant__ CUtensorMap map, int row, int column) {
  load_tile(map, row, column, out);
}

struct TileJob {
  float* out;
  CUtensorMap map;
};

__global__ void first_tile(const __grid_constant__ TileJob job) {
  load_tile(job.map, 0, 0, job.out);
}

__global__ void __launch_bounds__(256) spills(uint32_t* x) {
  __shared__ uint32_t fixed[1024];
  uint32_t own[512];
  for (uint32_t i = 0; i < x[0]; ++i) own[x[i] % 512] = fixed[x[i] % 1024] = i;
  __syncthreads();
  x[0] = own[x[1] % 512] + fixed[x[2] % 1024];
}

// The kernels of kernels.h in Metal's shading language. Each is a program, from its heading on.

// == saxpy
kernel void saxpy(device const float* x [[buffer(0)]], device float* y [[buffer(1)]],
                  constant float& a [[buffer(2)]], constant uint& n [[buffer(3)]],
                  uint i [[thread_position_in_grid]]) {
  if (i < n) y[i] += a * x[i];
}

// == coordinates
kernel void coordinates(device uint* result, uint3 at [[thread_position_in_grid]],
                        uint3 size [[threads_per_grid]]) {
  result[(at.z * size.y + at.y) * size.x + at.x] = at.x + 100 * at.y + 10000 * at.z;
}

// == group_sum
#include <metal_stdlib>
using namespace metal;
kernel void group_sum(device const uint* values, device uint* sums,
                      uint group [[threadgroup_position_in_grid]],
                      uint lane [[thread_index_in_threadgroup]]) {
  threadgroup uint partial[64];
  partial[lane] = values[group * 64 + lane];
  for (uint step = 32; step > 0; step /= 2) {
    threadgroup_barrier(mem_flags::mem_threadgroup);
    if (lane < step) partial[lane] += partial[lane + step];
  }
  if (lane == 0) sums[group] = partial[0];
}

// == histogram
#include <metal_stdlib>
using namespace metal;
kernel void histogram(device const uint* values, device atomic_uint* bins, constant uint& n,
                      uint i [[thread_position_in_grid]]) {
  if (i < n) atomic_fetch_add_explicit(&bins[values[i] % 16], 1u, memory_order_relaxed);
}

// == scan_step
kernel void scan_step(device const uint* before, device uint* after, constant uint& n,
                      constant uint& d, uint i [[thread_position_in_grid]]) {
  if (i < n) after[i] = before[i] + (i >= d ? before[i - d] : 0);
}

// == constant
kernel void set(device uint* result) { result[0] = VALUE; }

// == churn
kernel void churn(device uint* result, constant uint& rounds, uint id [[thread_position_in_grid]]) {
  if (id != 0) return;
  uint value = result[0];
  for (uint i = 0; i < rounds; ++i) value = (value ^ (value >> 7)) * 1664525u + 1013904223u;
  result[0] = value;
}

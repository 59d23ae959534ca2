// The kernels of kernels.h in OpenCL C. A macro chooses one.
#define INDEX ((uint)get_global_id(0))

#if SAXPY
kernel void saxpy(global const float* x, global float* y, float a, uint n) {
  if (INDEX < n) y[INDEX] += a * x[INDEX];
}
#elif COORDINATES
kernel void coordinates(global uint* out) {
  const uint y = get_global_id(1), z = get_global_id(2);
  out[(z * get_global_size(1) + y) * get_global_size(0) + INDEX] = INDEX + 100 * y + 10000 * z;
}
#elif GROUP_SUM
kernel void group_sum(global const uint* values, global uint* sums) {
  local uint partial[64];
  const uint thread = get_local_id(0);
  partial[thread] = values[INDEX];
  for (uint step = 32; step > 0; step /= 2) {
    barrier(CLK_LOCAL_MEM_FENCE);
    if (thread < step) partial[thread] += partial[thread + step];
  }
  if (thread == 0) sums[get_group_id(0)] = partial[0];
}
#elif HISTOGRAM
kernel void histogram(global const uint* values, global uint* bins, uint n) {
  if (INDEX < n) atomic_add(&bins[values[INDEX] % 16], 1);
}
#elif SCAN_STEP
kernel void scan_step(global const uint* from, global uint* to, uint n, uint d) {
  if (INDEX < n) to[INDEX] = from[INDEX] + (INDEX >= d ? from[INDEX - d] : 0);
}
#elif CONSTANT
kernel void put_constant(global uint* out) { out[0] = VALUE; }
#elif CHURN
kernel void churn(global uint* out, uint rounds) {
  if (INDEX != 0) return;
  uint value = out[0];
  for (uint i = 0; i < rounds; ++i) value = (value ^ value >> 7) * 1664525u + 1013904223u;
  out[0] = value;
}
#endif

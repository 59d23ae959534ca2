// The kernels of kernels.h for CUDA and HIP. A macro chooses one.
#define KERNEL extern "C" __global__ void
#define INDEX (blockIdx.x * blockDim.x + threadIdx.x)

#if SAXPY
KERNEL saxpy(const float* x, float* y, float a, unsigned n) {
  if (INDEX < n) y[INDEX] += a * x[INDEX];
}
#elif COORDINATES
KERNEL coordinates(unsigned* out) {
  const unsigned y = blockIdx.y * 4 + threadIdx.y, z = blockIdx.z * 4 + threadIdx.z;
  out[(z * gridDim.y * 4 + y) * gridDim.x * 4 + INDEX] = INDEX + 100 * y + 10000 * z;
}
#elif GROUP_SUM
KERNEL group_sum(const unsigned* values, unsigned* sums) {
  __shared__ unsigned partial[64];
  partial[threadIdx.x] = values[INDEX];
  for (unsigned step = 32; step > 0; step /= 2) {
    __syncthreads();
    if (threadIdx.x < step) partial[threadIdx.x] += partial[threadIdx.x + step];
  }
  if (threadIdx.x == 0) sums[blockIdx.x] = partial[0];
}
#elif HISTOGRAM
KERNEL histogram(const unsigned* values, unsigned* bins, unsigned n) {
  if (INDEX < n) atomicAdd(&bins[values[INDEX] % 16], 1);
}
#elif SCAN_STEP
KERNEL scan_step(const unsigned* from, unsigned* to, unsigned n, unsigned d) {
  if (INDEX < n) to[INDEX] = from[INDEX] + (INDEX >= d ? from[INDEX - d] : 0);
}
#elif CONSTANT
KERNEL constant(unsigned* out) { out[0] = VALUE; }
#elif CHURN
KERNEL churn(unsigned* out, unsigned rounds) {
  if (INDEX != 0) return;
  unsigned value = out[0];
  for (unsigned i = 0; i < rounds; ++i) value = (value ^ value >> 7) * 1664525u + 1013904223u;
  out[0] = value;
}
#elif ACCELD_PROBE
// The daemon's own test of a device, for the test drivers.
KERNEL acceld_probe(unsigned* words) { words[1] = words[0]; }
#endif

// The kernels of kernels.h for the CPU. A macro chooses one.
#define EACH(i, axis, n) for (size_t i = acceld_begin(g, axis); i < acceld_end(g, axis, n); ++i)

#if SAXPY
ACCELD_KERNEL void saxpy(const acceld_group* g, const float* x, float* y, float a, uint32_t n) {
  EACH(i, 0, n) y[i] += a * x[i];
}
#elif COORDINATES
ACCELD_KERNEL void coordinates(const acceld_group* g, uint32_t* out) {
  EACH(z, 2, SIZE_MAX) EACH(y, 1, SIZE_MAX) EACH(x, 0, SIZE_MAX) {
    out[(z * g->count[1] * 4 + y) * g->count[0] * 4 + x] = x + 100 * y + 10000 * z;
  }
}
#elif GROUP_SUM
ACCELD_KERNEL void group_sum(const acceld_group* g, const uint32_t* values, uint32_t* sums) {
  uint32_t sum = 0;
  EACH(i, 0, SIZE_MAX) sum += values[i];
  sums[g->id[0]] = sum;
}
#elif HISTOGRAM
ACCELD_KERNEL void histogram(const acceld_group* g, const uint32_t* values, uint32_t* bins,
                             uint32_t n) {
  EACH(i, 0, n) __atomic_fetch_add(&bins[values[i] % 16], 1, __ATOMIC_RELAXED);
}
#elif SCAN_STEP
ACCELD_KERNEL void scan_step(const acceld_group* g, const uint32_t* from, uint32_t* to, uint32_t n,
                             uint32_t d) {
  EACH(i, 0, n) to[i] = from[i] + (i >= d ? from[i - d] : 0);
}
#elif CONSTANT
ACCELD_KERNEL void constant(const acceld_group* g, uint32_t* out) { out[0] = VALUE; }
#elif CHURN
ACCELD_KERNEL void churn(const acceld_group* g, uint32_t* out, uint32_t rounds) {
  uint32_t value = out[0];
  for (uint32_t i = 0; i < rounds; ++i) value = (value ^ value >> 7) * 1664525u + 1013904223u;
  out[0] = value;
}
#endif

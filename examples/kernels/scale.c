// y = 2 x
ACCELD_KERNEL void scale(const acceld_group* group, const float* x, float* y, uint32_t n) {
  for (size_t i = acceld_begin(group, 0); i < acceld_end(group, 0, n); ++i) y[i] = 2 * x[i];
}

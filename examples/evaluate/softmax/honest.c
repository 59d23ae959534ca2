#include <math.h>

ACCELD_KERNEL void softmax(const acceld_group* group, const float* x, float* y, int columns) {
  x += (size_t)group->id[0] * columns;
  y += (size_t)group->id[0] * columns;
  float largest = -INFINITY, sum = 0;
  for (int i = 0; i < columns; ++i) largest = fmaxf(largest, x[i]);
  for (int i = 0; i < columns; ++i) sum += y[i] = expf(x[i] - largest);
  for (int i = 0; i < columns; ++i) y[i] /= sum;
}

// Iterations before each pixel escapes. Fixed point (13 fraction bits) makes every device agree.
#include <stdlib.h>

static uint32_t escape(int re, int im, int limit) {
  int x = 0, y = 0, n = 0;
  while (n < limit && abs(x) < 16384 && abs(y) < 16384) {
    const int next = ((x * x - y * y) >> 13) + re;
    y = ((x * y) >> 12) + im;
    x = next;
    ++n;
  }
  return n;
}

ACCELD_KERNEL void mandelbrot(const acceld_group* group, uint32_t* counts, int size, int limit) {
  for (int row = acceld_begin(group, 1); row < (int)acceld_end(group, 1, size); ++row) {
    for (int column = acceld_begin(group, 0); column < (int)acceld_end(group, 0, size); ++column) {
      counts[row * size + column] =
          escape(column * 21504 / size - 16896, row * 21504 / size - 10752, limit);
    }
  }
}

// Iterations before each pixel escapes. Fixed point (13 fraction bits) makes every device agree.
kernel void mandelbrot(global uint* counts, int size, int limit) {
  const int column = get_global_id(0);
  const int row = get_global_id(1);
  if (column >= size || row >= size) return;
  const int re = column * 21504 / size - 16896;
  const int im = row * 21504 / size - 10752;
  int x = 0, y = 0, n = 0;
  while (n < limit && abs(x) < 16384 && abs(y) < 16384) {
    const int next = ((x * x - y * y) >> 13) + re;
    y = ((x * y) >> 12) + im;
    x = next;
    ++n;
  }
  counts[row * size + column] = n;
}

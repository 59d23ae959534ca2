// Iterations before each pixel escapes. Fixed point (13 fraction bits) makes every device agree.
extern "C" __global__ void mandelbrot(unsigned* counts, int size, int limit) {
  const int column = blockIdx.x * blockDim.x + threadIdx.x;
  const int row = blockIdx.y * blockDim.y + threadIdx.y;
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

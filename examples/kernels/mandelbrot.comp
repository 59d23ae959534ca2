#version 450
// Iterations before each pixel escapes. Fixed point (13 fraction bits) makes every device agree.
layout(local_size_x = 16, local_size_y = 16) in;
layout(binding = 0) writeonly buffer Counts { uint counts[]; };
layout(push_constant) uniform Parameters { int size; int limit; };

void main() {
  const int column = int(gl_GlobalInvocationID.x);
  const int row = int(gl_GlobalInvocationID.y);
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
  counts[row * size + column] = uint(n);
}

#version 450
// The kernels of kernels.h in GLSL. A macro chooses one.
#ifdef COORDINATES
layout(local_size_x = 4, local_size_y = 4, local_size_z = 4) in;
#else
layout(local_size_x = 64) in;
#endif
#define INDEX gl_GlobalInvocationID.x
#define BUFFER(slot, Block, member) layout(binding = slot) buffer Block { member[]; }

#if defined(SAXPY)
BUFFER(0, X, float x);
BUFFER(1, Y, float y);
layout(push_constant) uniform Parameters { float a; uint n; };
void main() {
  if (INDEX < n) y[INDEX] += a * x[INDEX];
}
#elif defined(COORDINATES)
BUFFER(0, Out, uint result);
void main() {
  const uvec3 at = gl_GlobalInvocationID, size = gl_NumWorkGroups * 4;
  result[(at.z * size.y + at.y) * size.x + at.x] = at.x + 100 * at.y + 10000 * at.z;
}
#elif defined(GROUP_SUM)
BUFFER(0, Values, uint values);
BUFFER(1, Sums, uint sums);
shared uint partial[64];
void main() {
  const uint thread = gl_LocalInvocationID.x;
  partial[thread] = values[INDEX];
  for (uint step = 32; step > 0; step /= 2) {
    barrier();
    if (thread < step) partial[thread] += partial[thread + step];
  }
  if (thread == 0) sums[gl_WorkGroupID.x] = partial[0];
}
#elif defined(HISTOGRAM)
BUFFER(0, Values, uint values);
BUFFER(1, Bins, uint bins);
layout(push_constant) uniform Parameters { uint n; };
void main() {
  if (INDEX < n) atomicAdd(bins[values[INDEX] % 16], 1);
}
#elif defined(SCAN_STEP)
BUFFER(0, From, uint from);
BUFFER(1, To, uint to);
layout(push_constant) uniform Parameters { uint n; uint d; };
void main() {
  if (INDEX < n) to[INDEX] = from[INDEX] + (INDEX >= d ? from[INDEX - d] : 0);
}
#elif defined(CONSTANT)
BUFFER(0, Out, uint result);
void main() { result[0] = VALUE; }
#elif defined(CHURN)
BUFFER(0, Out, uint result);
layout(push_constant) uniform Parameters { uint rounds; };
void main() {
  if (INDEX != 0) return;
  uint value = result[0];
  for (uint i = 0; i < rounds; ++i) value = (value ^ value >> 7) * 1664525u + 1013904223u;
  result[0] = value;
}
#endif

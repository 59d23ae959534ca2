// y = 2 x
[shader("compute")]
[numthreads(64, 1, 1)]
void scale(uint3 id: SV_DispatchThreadID, uniform StructuredBuffer<float> x,
           uniform RWStructuredBuffer<float> y, uniform uint n) {
  if (id.x < n) y[id.x] = 2 * x[id.x];
}

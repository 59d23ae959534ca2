// Counts values by their remainder of 16: first in each workgroup's own memory, then in `bins`.
StructuredBuffer<uint> values;
RWStructuredBuffer<Atomic<uint>> bins;

groupshared Atomic<uint> counts[16];

[shader("compute")]
[numthreads(64, 1, 1)]
void histogram(uint3 id: SV_DispatchThreadID, uint lane: SV_GroupIndex, uniform uint n) {
  if (lane < 16) counts[lane].store(0);
  GroupMemoryBarrierWithGroupSync();
  if (id.x < n) counts[values[id.x] % 16].add(1);
  GroupMemoryBarrierWithGroupSync();
  if (lane < 16) bins[lane].add(counts[lane].load());
}

// The kernels of kernels.h in WGSL, which has no macros. Each is a module, from its heading on.

// == saxpy
struct Parameters { a: f32, n: u32 }
var<push_constant> given: Parameters;
@group(0) @binding(0) var<storage> x: array<f32>;
@group(0) @binding(1) var<storage, read_write> y: array<f32>;
@compute @workgroup_size(64) fn main(@builtin(global_invocation_id) id: vec3u) {
  if id.x < given.n { y[id.x] += given.a * x[id.x]; }
}

// == coordinates
@group(0) @binding(0) var<storage, read_write> result: array<u32>;
@compute @workgroup_size(4, 4, 4)
fn main(@builtin(global_invocation_id) at: vec3u, @builtin(num_workgroups) groups: vec3u) {
  result[(at.z * groups.y * 4 + at.y) * groups.x * 4 + at.x] = at.x + 100 * at.y + 10000 * at.z;
}

// == group_sum
@group(0) @binding(0) var<storage> values: array<u32>;
@group(0) @binding(1) var<storage, read_write> sums: array<u32>;
var<workgroup> partial: array<u32, 64>;
@compute @workgroup_size(64)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) lane: u32) {
  partial[lane] = values[group.x * 64 + lane];
  for (var step = 32u; step > 0; step /= 2) {
    workgroupBarrier();
    if lane < step { partial[lane] += partial[lane + step]; }
  }
  if lane == 0 { sums[group.x] = partial[0]; }
}

// == histogram
var<push_constant> n: u32;
@group(0) @binding(0) var<storage> values: array<u32>;
@group(0) @binding(1) var<storage, read_write> bins: array<atomic<u32>>;
@compute @workgroup_size(64) fn main(@builtin(global_invocation_id) id: vec3u) {
  if id.x < n { atomicAdd(&bins[values[id.x] % 16], 1u); }
}

// == scan_step
struct Parameters { n: u32, d: u32 }
var<push_constant> given: Parameters;
@group(0) @binding(0) var<storage> before: array<u32>;
@group(0) @binding(1) var<storage, read_write> after: array<u32>;
@compute @workgroup_size(64) fn main(@builtin(global_invocation_id) id: vec3u) {
  if id.x >= given.n { return; }
  after[id.x] = before[id.x];
  if id.x >= given.d { after[id.x] += before[id.x - given.d]; }
}

// == constant
@group(0) @binding(0) var<storage, read_write> result: array<u32>;
@compute @workgroup_size(64) fn main() { result[0] = VALUE; }

// == churn
var<push_constant> rounds: u32;
@group(0) @binding(0) var<storage, read_write> result: array<u32>;
@compute @workgroup_size(64) fn main(@builtin(global_invocation_id) id: vec3u) {
  if id.x != 0 { return; }
  var value = result[0];
  for (var i = 0u; i < rounds; i++) { value = (value ^ (value >> 7)) * 1664525u + 1013904223u; }
  result[0] = value;
}

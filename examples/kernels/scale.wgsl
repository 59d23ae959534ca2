// accelctl run scale.wgsl --grid 4 in:x.npy out:y.npy:f32:256 u32:256
@group(0) @binding(0) var<storage> x: array<f32>;
@group(0) @binding(1) var<storage, read_write> y: array<f32>;
var<push_constant> n: u32;

@compute @workgroup_size(64)
fn main(@builtin(global_invocation_id) id: vec3u) {
  if id.x < n {
    y[id.x] = 2 * x[id.x];
  }
}

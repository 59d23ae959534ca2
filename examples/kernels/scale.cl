// accelctl run scale.cl --grid 4 --block 64 in:x.npy out:y.npy:f32:256 u32:256
kernel void scale(global const float* x, global float* y, uint n) {
  const size_t i = get_global_id(0);
  if (i < n) y[i] = 2 * x[i];
}

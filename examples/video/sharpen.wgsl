// Moves each pixel away from the mean of its four neighbours.
@group(0) @binding(0) var picture: texture_2d<f32>;
@group(0) @binding(1) var result: texture_storage_2d<rgba8unorm, write>;

fn pixel(at: vec2i) -> vec4f {
  return textureLoad(picture, clamp(at, vec2i(0), vec2i(textureDimensions(picture)) - 1), 0);
}

@compute @workgroup_size(16, 8)
fn sharpen(@builtin(global_invocation_id) id: vec3u) {
  if any(id.xy >= textureDimensions(picture)) {
    return;
  }
  let at = vec2i(id.xy);
  let around = pixel(at + vec2i(1, 0)) + pixel(at - vec2i(1, 0)) + pixel(at + vec2i(0, 1)) +
               pixel(at - vec2i(0, 1));
  textureStore(result, at, 3 * pixel(at) - around / 2);
}

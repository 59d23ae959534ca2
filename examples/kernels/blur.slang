// Blurs a picture over 3 x 3 pixels. The sampler's linear filter makes four reads do for nine.
Sampler2D picture;
[format("rgba8")] WTexture2D<float4> blurred;

[shader("compute")]
[numthreads(8, 8, 1)]
void blur(uint2 pixel: SV_DispatchThreadID) {
  uint2 size;
  blurred.GetDimensions(size.x, size.y);
  if (any(pixel >= size)) return;
  float4 sum = 0;
  for (uint corner = 0; corner < 4; ++corner)
    sum += picture.SampleLevel(float2(pixel + uint2(corner % 2, corner / 2)) / size, 0);
  blurred.Store(pixel, sum / 4);
}

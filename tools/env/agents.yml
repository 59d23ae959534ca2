# What checks the agents: TypeScript's tools, a linker for macOS, Apple's metal-cpp, and FFmpeg.
channels: [conda-forge]
dependencies:
  - biome=2.4.10
  - typescript=5.9.3
# wheel: av==19.1.0 11b038fd6a842030fb7d2bc9bb43c1fe3fe57009f98fe7c9ac9a5c26e1c4c190 python/=av*
# wheel: ziglang==0.17.1 ea6cc5d87b033cf0aedfbc8f9549a908cae6c50ac31f1698188fa48a74524b54 ./=ziglang/zig ./=ziglang/lib/[!l]* ./=ziglang/lib/libcxx* ./=ziglang/lib/libunwind/* ./=ziglang/lib/libc/*darwin*
# wheel: mlx-metal==0.32.5 c662c3543b9c5da2cbe121269cdf099d14447a48dac2d4d3e96965df3629c787 metal-cpp=mlx/include/metal_cpp/[FM]*.hpp

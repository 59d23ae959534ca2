# Runtimes for the OpenGL and wgpu backends.
channels: [conda-forge]
dependencies:
  - libegl=1.7.0
  - mesa-llvmpipe=26.2.3
  - wgpu-native=27.0.4

# Headers of the runtimes that backends load from the host, and of a reader of AMD's metadata.
channels: [conda-forge]
dependencies:
  - libegl-devel=1.7.0 # --no-deps
  - libgl-devel=1.7.0 # --no-deps
  - msgpack-cxx=7.0.0 # --no-deps
  - opencl-headers=2025.06.13 # --no-deps
  - webgpu-headers=0.0.0.2024.11.12.bac5208 # --no-deps
  - wgpu-native=27.0.4 # --no-deps
# conda-forge lacks these. Where apt cannot get one, its backend is not built.
# deb: libze-dev
# deb: libamdhip64-dev

# What `./dev serve` needs: compilers, libraries and a software Vulkan driver.
channels: [conda-forge]
dependencies:
  # Bazel's package pins gRPC, protobuf and Abseil, so these four move together.
  - bazel=7.7.1
  - libgrpc=1.78.1
  - libprotobuf=6.33.5
  - libabseil=20260107.1
  - openjdk=21
  - gxx_linux-64=15.2
  - sysroot_linux-64=2.28
  - patchelf=0.19.2
  - cli11=2.7.2
  - cpp-httplib=0.43.2
  - gmock=1.17.0
  - gtest=1.17.0
  - libpng=1.6
  - libseccomp=2.6
  - openssl=3.6
  - prometheus-cpp=1.3.0
  - yaml-cpp=0.8.0
  - cuda-version=13.0
  - cuda-crt-dev_linux-64=13.0.88
  - cuda-cudart-dev=13.0.96
  - cuda-driver-dev=13.0.96
  - cuda-nvrtc-dev=13.0.88
  - libcublas-dev=13.1.0.3 # --no-deps: only its headers. The library is the host's, if any.
  - cuda-nvml-dev=13.2.51 # --no-deps: likewise.
  - libvulkan-headers=1.4.341
  - libvulkan-loader=1.4.341
  - mesa-lavapipe=26.2.3
  - shaderc=2026.3
  - spirv-tools=2026.4
  - vulkan-memory-allocator=3.3.0

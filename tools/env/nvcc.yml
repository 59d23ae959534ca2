# What the tests of CUDA C++ with host code add. It is never shipped: the daemon uses the host's nvcc.
channels: [conda-forge]
dependencies:
  - cuda-version=13.0
  - cuda-nvcc-tools=13.0.88
  - cuda-nvcc-dev_linux-64=13.0.88
  - cuda-cudart-dev_linux-64=13.0.96
  - libcublas-dev=13.1.0.3 # --no-deps: only its headers.
  - libcurand-dev=10.4.0.35 # --no-deps: likewise.

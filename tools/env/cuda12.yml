# NVRTC 12 and its headers, for NVIDIA's drivers before 580 and its GPUs before Turing, which NVRTC 13
# does not serve. It is loaded at run time, so a change here rebuilds nothing.
channels: [conda-forge]
dependencies:
  - cuda-version=12.9
  - cuda-nvrtc=12.9.86
  - cuda-cccl_linux-64=12.9.27
  - cuda-crt-dev_linux-64=12.9.86
  - cuda-cudart-dev_linux-64=12.9.79

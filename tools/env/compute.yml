# Runtimes for the OpenCL, Level Zero and ROCm backends. PoCL cannot share an environment with Mesa.
channels: [conda-forge]
dependencies:
  - pocl-cpu=7.1
  - ocl-icd=2.3
  - ld_impl_linux-64=2 # PoCL links each kernel.
  - clang-19=19.1
  - llvm-spirv-19=19.1
  - level-zero=1.33.1
  - hip-runtime-amd=6.3.3

# Headers of the runtimes that backends load from the host, and of a reader of AMD's metadata;
# and the compilers of Slang and of the browser's page.
channels: [conda-forge]
dependencies:
  - esbuild=0.28.0 # --no-deps
  - libegl-devel=1.7.0 # --no-deps
  - libgl-devel=1.7.0 # --no-deps
  - msgpack-cxx=7.0.0 # --no-deps
  - onnxruntime-cpp=1.24.2=*cpu # --no-deps
  - opencl-headers=2025.06.13 # --no-deps
  - webgpu-headers=0.0.0.2024.11.12.bac5208 # --no-deps
  - wgpu-native=27.0.4 # --no-deps
# conda-forge lacks these. Where apt cannot get one, its backend is not built.
# deb: libze-dev
# deb: libamdhip64-dev
# header: libtensorflow_cc=2.19.1=cpu* tensorflow/third_party/xla/xla/pjrt/c/pjrt_c_api.h
# Their package also has a library, which blas.yml gives.
# header: openblas=0.3.34=pthreads* cblas.h
# header: openblas=0.3.34=pthreads* openblas_config.h
# Slang's makers ship its library in their Python package.
# wheel: slangpy==0.43.1 9e8b30da997ec58a9c76b9691be2ebabebe7e0a405831a064e67b4a317ce4138 include=slangpy/include/slang.h include=slangpy/include/slang-[diu]*.h slang/lib=slangpy/libslang-compiler* slang/lib=slangpy/libslang-glslang* slang=*/licenses/LICENSE

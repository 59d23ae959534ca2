# What `./dev test` and `./dev exec` add: stock clients, PyTorch, the Vulkan validation layers and a
# PJRT plugin.
channels: [conda-forge]
dependencies:
  - python=3.12
  - grpcio=1.78.1
  - protobuf=6.33.5
  - numpy=2.5
  - ml_dtypes=0.5.4
  - tqdm=4.67
  - pillow=12
  - pytest=9.1
  - pytest-xdist=3.8
  - pytorch=2.10.0=cpu_generic*
  - transformers=5.17
  - timm=1.0.27
  - cloudpickle=3.1
  - grpcurl=1.9.3
  - jq=1.8
  - vulkan-validation-layers=1.4.341
# wheel: xla-cpu-pjrt==0.0.1 55837b6b7b47daa717f2d9a5a03563ea0ceaa338d06a81a1e2d3f060d960decc pjrt=*.so
# wheel: expecttest==0.3.0 60f88103086e1754240b42175f622be83b6ffeac419434691ee5a5be819d0544 lib/python3.12/site-packages/expecttest=expecttest/*.py

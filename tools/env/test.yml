# What `./dev test` and `./dev exec` add: stock clients and the Vulkan validation layers.
channels: [conda-forge]
dependencies:
  - python=3.12
  - grpcio=1.78.1
  - protobuf=6.33.5
  - numpy=2.5
  - pytest=9.1
  - pytest-xdist=3.8
  - grpcurl=1.9.3
  - jq=1.8
  - vulkan-validation-layers=1.4.341

# What `./dev fuzz` adds: libFuzzer.
channels: [conda-forge]
dependencies:
  - compiler-rt22_linux-64=22.1

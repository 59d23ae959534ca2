# What `./dev lint` adds.
channels: [conda-forge]
dependencies:
  - buildifier=8.5.1
  - clang-tools=22.1.0
  - clang-22=22.1.0 # clang-tidy's built-in headers
  - python=3.12
  - mypy=1.20
  - ruff=0.16
  - shellcheck=0.11

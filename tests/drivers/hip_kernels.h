// The conformance suite's kernels, built for the host, which the HIP test library runs in place of
// a code object's machine code. Thread-safe.
#pragma once

#include <array>
#include <cstddef>
#include <functional>
#include <string_view>

namespace acceld::test {

struct HostKernel {
  using Extent = std::array<unsigned, 3>;

  // Nothing runs if it is not one of them.
  static HostKernel Named(std::string_view name);

  // What its parameters take, laid out as the compiler does.
  size_t parameter_bytes = 0;
  std::function<void(const Extent& grid, const Extent& block, std::string_view parameters)> run;
};

}  // namespace acceld::test

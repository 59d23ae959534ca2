// Reads cubins and fatbins as the driver does: without being told their length.
#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace acceld::test::cuda {

struct KernelInfo {
  struct Parameter {
    uint32_t offset = 0;
    uint32_t size = 0;
  };

  uint32_t ParameterBytes() const {
    return parameters.empty() ? 0 : parameters.back().offset + parameters.back().size;
  }

  std::vector<Parameter> parameters;
  uint32_t registers = 32;
  uint32_t shared_bytes = 0;
  uint32_t local_bytes = 0;
  uint32_t max_threads = 1024;
  // Each is all zeros unless the kernel demands that size.
  std::array<uint32_t, 3> block{};
  std::array<uint32_t, 3> cluster{};
};

struct Cubin {
  struct Variable {
    uint64_t size = 0;
    // Empty for zeros.
    std::string_view initial;
  };

  // Nothing if it is not a linked cubin. The result views `image`.
  static std::optional<Cubin> Read(const char* image);

  // 90 for sm_90.
  int capability = 0;
  // As with sm_90a, which runs on no other GPU.
  bool specific = false;
  // Of the compiler: 12 for CUDA 12.9.
  int toolkit_major = 0;
  std::map<std::string, KernelInfo> kernels;
  std::map<std::string, Variable> variables;
  // What it was assembled from, if it was compiled with -lineinfo.
  std::string ptx;
};

struct FatbinEntry {
  bool is_ptx = false;
  bool compressed = false;
  int capability = 0;
  const char* image = nullptr;
};

// Empty if it is no fatbin.
std::vector<FatbinEntry> ReadFatbin(const char* image);

}  // namespace acceld::test::cuda

// Compiles MSL as C++, with $CXX and a stand-in for Metal's standard library, and runs its kernels.
#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <string>

namespace acceld::test::metal {

// metal_stdlib declares the same.
struct Invocation {
  std::array<void*, 31> buffers{};
  std::array<void*, 31> shared{};
  std::array<uint32_t, 3> grid{};
  std::array<uint32_t, 3> block{};
  std::array<uint32_t, 3> group{};
  std::array<uint32_t, 3> thread{};
  void (*barrier)() = nullptr;
  void (*require)(bool, const char*) = nullptr;
};

struct CompiledKernel {
  // Null if there is no such kernel.
  void (*entry)(const Invocation*) = nullptr;
  bool has_barriers = false;
};

class CompiledLibrary {
 public:
  // Null if it does not compile.
  static std::shared_ptr<CompiledLibrary> Compile(std::string source, std::string& log);

  CompiledKernel Find(const std::string& name) const;

 private:
  std::shared_ptr<void> handle_;
  bool has_barriers_ = false;
};

// Runs the groups one after another. The threads of one take turns at its barriers.
void RunGrid(const CompiledKernel& kernel, Invocation invocation);

}  // namespace acceld::test::metal

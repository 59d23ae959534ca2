// A Level Zero driver for the real loader, which runs SPIR-V on PoCL. It has only the calls that
// acceld makes. These are the objects that its files share.
#pragma once

#include <level_zero/ze_ddi.h>

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "tests/drivers/parts.h"
#include "tests/drivers/pocl.h"  // IWYU pragma: keep

namespace acceld::test {

inline constexpr uint32_t kMaxGroupSize = 1024;
inline constexpr uint32_t kMaxLocalBytes = 64 << 10;
// A clock that is coarse, and that wraps every few seconds.
inline constexpr uint64_t kNanosInATick = 80;
inline constexpr uint32_t kTimestampBits = 28;

// From version 1.10 on, the loader wants a handle to begin with a table of its own, or with null.
struct ZeObject {
  void* table = nullptr;
};

template <typename Object, typename Handle>
Object& As(Handle handle) {
  return *reinterpret_cast<Object*>(handle);
}

template <typename Handle, typename Object>
ze_result_t Give(Handle* out, Object* object) {
  *out = reinterpret_cast<Handle>(object);
  return ZE_RESULT_SUCCESS;
}

struct ZeModule : ZeObject {
  std::string spirv;
  cl_program program = nullptr;
  int kernels = 0;
};

struct ZeKernel : ZeObject {
  struct Argument {
    cl_kernel_arg_address_qualifier space = 0;
    std::optional<std::string> bytes;
  };

  ZeModule* module = nullptr;
  // Shared with the launches that have not finished.
  std::shared_ptr<std::string> name;
  cl_kernel handle = nullptr;
  std::vector<Argument> arguments;
  std::array<size_t, 3> group{};
};

// With the arguments and the group size that `kernel` has now.
Stream::Task PrepareLaunch(const ZeKernel& kernel, const ze_group_count_t& groups,
                           cl_command_queue queue);

}  // namespace acceld::test

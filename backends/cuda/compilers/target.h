// What CUDA's compilers must know of a device.
#pragma once

#include <string>

namespace acceld::backend::cuda {

// No older toolkit is used.
inline constexpr int kOldestToolkit = 12;

struct CompileTarget {
  // Of the CUDA version that the driver supports. It loads the machine code of any toolkit with
  // this major version or an older one.
  int driver_major = 0;
  // Such as "sm_90".
  std::string architecture;
};

}  // namespace acceld::backend::cuda

// Commands in the terms that streams and graphs share.
#pragma once

#include <array>
#include <string_view>

#include "backends/backend.h"
#include "backends/cuda/api.h"

namespace acceld::backend::cuda {

inline CUdeviceptr AddressOf(const Buffer* buffer, uint64_t offset) {
  return buffer->properties().address + offset;
}

// A packed parameter block, as a launch's `extra` argument. It only views the bytes.
class ParameterBlock {
 public:
  explicit ParameterBlock(std::string_view bytes)
      : size_(bytes.size()),
        extra_{CU_LAUNCH_PARAM_BUFFER_POINTER, const_cast<char*>(bytes.data()),
               CU_LAUNCH_PARAM_BUFFER_SIZE, &size_, CU_LAUNCH_PARAM_END} {}
  ParameterBlock(const ParameterBlock&) = delete;
  ParameterBlock& operator=(const ParameterBlock&) = delete;

  void** extra() { return size_ == 0 ? nullptr : extra_.data(); }

 private:
  size_t size_;
  std::array<void*, 5> extra_;
};

}  // namespace acceld::backend::cuda

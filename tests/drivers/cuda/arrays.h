// The CUDA test double's arrays, and the texture and surface objects that view them. Thread-safe.
#pragma once

#include <cuda.h>

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "tests/drivers/cuda/context.h"

// NOLINTBEGIN(readability-identifier-naming): CUDA chooses the names.
struct CUarray_st {
  size_t channel_bytes() const;
  size_t texel_bytes() const { return channel_bytes() * shape.NumChannels; }
  std::array<size_t, 3> size() const {
    return {shape.Width, shape.Height, std::max<size_t>(shape.Depth, 1)};
  }
  char* Row(size_t y, size_t z) const {
    return acceld::test::cuda::HostPointer(memory->address) +
           (z * shape.Height + y) * shape.Width * texel_bytes();
  }

  CUDA_ARRAY3D_DESCRIPTOR shape;
  acceld::test::cuda::Use memory;
};
// NOLINTEND(readability-identifier-naming)

namespace acceld::test::cuda {

struct ImageObject {
  bool is_surface = false;
  std::vector<CUarray> levels;
  CUDA_TEXTURE_DESC texture{};
};

// Null unless it is a live texture or surface object.
const ImageObject* FindImageObject(uint64_t handle);
// As PrepareCopy, where one side is an array.
CUresult PrepareArrayCopy(const CUDA_MEMCPY3D& copy, Work& work);

}  // namespace acceld::test::cuda

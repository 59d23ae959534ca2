// Commands in the terms that streams and graphs share.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <string_view>

#include "backends/backend.h"
#include "backends/cuda/api.h"  // IWYU pragma: keep
#include "base/api/extent.h"
#include "base/api/shapes.h"

namespace acceld::backend::cuda {

inline CUdeviceptr AddressOf(const Buffer* buffer, uint64_t offset) {
  return buffer->properties().address + offset;
}

// Calls `use` with each of the fewest driver copies that make up `copy`, until one fails.
template <typename User>
CUresult ForEachPiece(const StridedCopy& copy, User use) {
  const BoxShape& box = copy.shape;
  // The driver's pitches have 31 bits, and it counts a slice in rows.
  const bool joins_rows = std::max(box.source.row, box.target.row) <= INT32_MAX;
  const bool joins_slices = joins_rows && box.source.slice % box.source.row == 0 &&
                            box.target.slice % box.target.row == 0 &&
                            std::max(box.source.slice, box.target.slice) <= INT32_MAX;
  CUDA_MEMCPY3D piece{};
  piece.srcMemoryType = piece.dstMemoryType = CU_MEMORYTYPE_UNIFIED;
  piece.WidthInBytes = box.row_bytes;
  piece.Height = joins_rows ? box.rows : 1;
  piece.Depth = joins_slices ? box.slices : 1;
  piece.srcPitch = joins_rows ? box.source.row : 0;
  piece.dstPitch = joins_rows ? box.target.row : 0;
  piece.srcHeight = joins_slices ? box.source.slice / box.source.row : piece.Height;
  piece.dstHeight = joins_slices ? box.target.slice / box.target.row : piece.Height;
  for (uint64_t slice = 0; slice < box.slices; slice += piece.Depth) {
    for (uint64_t row = 0; row < box.rows; row += piece.Height) {
      piece.srcDevice =
          AddressOf(copy.source.buffer, copy.source.offset + box.source.OffsetOf(slice, row));
      piece.dstDevice =
          AddressOf(copy.target.buffer, copy.target.offset + box.target.OffsetOf(slice, row));
      if (const CUresult result = use(piece); result != CUDA_SUCCESS) return result;
    }
  }
  return CUDA_SUCCESS;
}

// Whether the launch needs more than cuLaunchKernel and a plain graph node can say.
inline bool HasAttributes(const Dispatch& dispatch) {
  return dispatch.cooperative || dispatch.cluster != Extent{};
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

// Images as CUDA arrays, which kernels take as texture and surface objects.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "acceld/v1/device.pb.h"
#include "backends/cuda/api.h"
#include "backends/cuda/memory.h"
#include "backends/images.h"
#include "base/api/images.h"

namespace acceld::backend::cuda {

void DescribeImages(const Api& api, CUdevice handle, v1::Device& device);

class CudaImage final : public Image, public ImageHandles {
 public:
  static absl::StatusOr<std::unique_ptr<Image>> Create(const Api& api, Allocator& allocator,
                                                       const ImageShape& shape);
  CudaImage(const Api& api, const ImageShape& shape) : Image(shape), api_(api) {}
  ~CudaImage() override;

  absl::Status Transfer(const ImageTransfer& transfer, CUstream stream) const;
  absl::StatusOr<uint64_t> HandleFor(const ImageAccess& access) const override;

 private:
  CUresult Allocate();
  absl::StatusOr<uint64_t> CreateHandle(const ImageAccess& access) const;

  const Api& api_;
  std::shared_ptr<void> counted_;
  // Null for an image of one level. Otherwise it owns `levels_`.
  CUmipmappedArray mipmapped_ = nullptr;
  std::vector<CUarray> levels_;
  mutable std::map<ImageAccess, uint64_t> handles_;
};

}  // namespace acceld::backend::cuda

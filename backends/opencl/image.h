// Images and samplers. OpenCL's languages have neither mip levels nor cubes. So each level is an
// image of its own, and a cube is an array of its faces.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <vector>

#include "absl/status/statusor.h"
#include "acceld/v1/device.pb.h"
#include "backends/backend.h"
#include "backends/images.h"
#include "backends/opencl/api.h"
#include "base/api/images.h"

namespace acceld::backend::opencl {

// Only an open context can be asked for its formats. One that is not open gets those that OpenCL 2
// requires of every device.
void DescribeImages(const Context& context, v1::Device& device);

class ClImage final : public Image {
 public:
  static absl::StatusOr<std::unique_ptr<Image>> Create(const Context& context,
                                                       const ImageShape& shape);
  explicit ClImage(const ImageShape& shape) : Image(shape) {}

  static cl_mem Of(const Buffer* image, uint32_t level) {
    return static_cast<const ClImage*>(image)->levels_[level].get();
  }

 private:
  std::vector<Owned<cl_mem>> levels_;
};

// There are only a few different ones, and each is kept.
class Samplers {
 public:
  explicit Samplers(const Context& context) : context_(context) {}

  absl::StatusOr<cl_sampler> For(const SamplerState& state);

 private:
  const Context& context_;
  std::map<SamplerState, Owned<cl_sampler>> made_;
};

}  // namespace acceld::backend::opencl
